//! A simulator that let these through would hide a controller's mistakes.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Account, Instance, Params, VPC};

/// The reply, or the code of the refusal.
fn call(account: &mut Account, action: &str, params: &Value) -> Value {
    account.call(action, &Params::flatten(params)).unwrap_or_else(|refusal| refusal.code.into())
}

#[test]
fn a_list_without_a_size_ends_after_ten() {
    let mut account = Account::default();
    (0..25).for_each(|n| account.add_instance(Instance::new(&format!("i-{n:02}"), "10.1.0.2")));
    let ids = |reply: &Value| reply["Instances"]["Instance"].as_array().unwrap().len();
    assert_eq!(ids(&call(&mut account, "ecs:DescribeInstances", &json!({}))), 10);

    let first = call(&mut account, "ecs:DescribeInstances", &json!({"MaxResults": 20}));
    let rest = call(&mut account, "ecs:DescribeInstances", &json!({"MaxResults": 20, "NextToken": first["NextToken"]}));
    assert_eq!((ids(&first), ids(&rest), &rest["NextToken"]), (20, 5, &json!("")));
}

#[test]
fn a_clb_refuses_what_the_real_one_does() {
    let mut account = Account::default();
    let create = json!({"ClientToken": "once", "DeleteProtection": "on"});
    let clb = call(&mut account, "slb:CreateLoadBalancer", &create)["LoadBalancerId"].take();
    assert_eq!(call(&mut account, "slb:CreateLoadBalancer", &create)["LoadBalancerId"], clb);
    let group = call(&mut account, "slb:CreateVServerGroup", &json!({"LoadBalancerId": clb}))["VServerGroupId"].take();
    let mut params = json!({"LoadBalancerId": clb, "VServerGroupId": group, "ListenerPort": 80, "Bandwidth": -1});
    params["BackendServers"] = json!(vec![json!({"ServerId": "i-1", "Port": 80}); 41]).to_string().into();
    assert_eq!(call(&mut account, "slb:CreateLoadBalancerTCPListener", &params), json!({}));

    for (action, code) in [
        ("slb:CreateLoadBalancerTCPListener", "ListenerAlreadyExists"),
        ("slb:AddVServerGroupBackendServers", "InvalidParameter"),
        ("slb:DeleteVServerGroup", "RspoolVipExist"),
        ("slb:DeleteLoadBalancer", "OperationDenied.DeleteProtectionIsOn"),
    ] {
        assert_eq!(call(&mut account, action, &params), code, "{action}");
    }
}

#[test]
fn a_server_group_is_of_no_use_until_its_job_ends_and_a_failed_job_leaves_none() {
    let mut account = Account::default();
    account.timing.job = Duration::from_hours(1);
    let create = json!({"ServerGroupName": "pool", "VpcId": VPC});
    account.call_with_failing_job("nlb:CreateServerGroup", &Params::flatten(&create)).unwrap();
    assert_eq!(account.state(), json!({}));

    let reply = call(&mut account, "nlb:CreateServerGroup", &create);
    assert_eq!(call(&mut account, "nlb:GetJobStatus", &reply)["Status"], "Processing");
    assert_eq!(call(&mut account, "nlb:DeleteServerGroup", &reply), "IncorrectStatus.serverGroup");
}

#[test]
fn one_route_of_a_batch_fails_alone_and_a_second_batch_must_wait() {
    let mut account = Account::default();
    account.timing.route_lock = Duration::from_hours(1);
    account.add_instance(Instance::new("i-1", "10.1.0.2"));
    let route = |to, hop| json!({"RouteTableId": "vtb-a", "DstCidrBlock": to, "NextHop": hop});
    let batch = json!({"RouteEntries": [route("172.20.1.0/24", "i-1"), route("172.20.2.0/24", "i-gone")]});
    assert_eq!(call(&mut account, "vpc:CreateRouteEntries", &batch)["FailedRouteEntries"][0]["NextHop"], "i-gone");
    assert_eq!(account.state(), json!({"routes": {"vtb-a": {"172.20.1.0/24": "i-1"}}}));
    assert_eq!(call(&mut account, "vpc:DeleteRouteEntries", &batch), "OperationConflict");
}
