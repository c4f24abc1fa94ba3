//! Every annotation. A value is refused only where it is sent, and only if the cloud's reference refuses it too.

use super::{
    Annotation, Place, Use,
    form::Form::{self, Exactly, List, OneOf, Switch, Text},
};
use crate::cloud::alibaba::balancer::Kind;

const CLB: &[Place] = &[Place::Clb];
const LISTENERS: &[Place] = &[Place::TcpListener, Place::UdpListener, Place::HttpListener, Place::HttpsListener];
const LAYER_4: &[Place] = &[Place::TcpListener, Place::UdpListener];
const LAYER_7: &[Place] = &[Place::HttpListener, Place::HttpsListener];
const NOT_UDP: &[Place] = &[Place::TcpListener, Place::HttpListener, Place::HttpsListener];
const TCP: &[Place] = &[Place::TcpListener];
const HTTPS: &[Place] = &[Place::HttpsListener];
const NLB: &[Place] = &[Place::Nlb];
const NLB_LISTENER: &[Place] = &[Place::NlbListener];
const TCPSSL: &[Place] = &[Place::TcpSslListener];
const NLB_PROXY: &[Place] = &[Place::NlbProxyProtocol];
const NLB_GROUP: &[Place] = &[Place::NlbGroup];
const NLB_HEALTH: &[Place] = &[Place::NlbHealthCheck];

const ON_OFF: Form = OneOf(&["on", "off"]);
const AN_ID: Form = Text("an ID");
const A_NAME: Form = Text("a name");
const ANY: Form = Text("any value");

const fn number(least: i64, most: i64) -> Form {
    Form::Number { least, most, or: None }
}

const fn clb(form: Form) -> Use {
    Use { kind: Kind::Clb, form, places: &[], parameter: "", default: None, switch: None }
}

const fn nlb(form: Form) -> Use {
    Use { kind: Kind::Nlb, form, places: &[], parameter: "", default: None, switch: None }
}

const fn nlb_health(form: Form, parameter: &'static str) -> Use {
    nlb(form).sets(NLB_HEALTH, parameter).while_on(&HEALTH_CHECK_FLAG)
}

impl Use {
    const fn sets(self, places: &'static [Place], parameter: &'static str) -> Self {
        Self { places, parameter, ..self }
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn while_on(self, switch: &'static Annotation) -> Self {
        Self { switch: Some(switch), ..self }
    }
}

macro_rules! table {
    ($($section:literal { $($item:ident $name:literal $about:literal $uses:expr;)+ })+) => {
        $($(pub static $item: Annotation = Annotation { name: $name, about: $about, uses: &$uses };)+)+
        pub(super) static ALL: &[&Annotation] = &[$($(&$item,)+)+];
        pub(super) static SECTIONS: &[(&str, &[&Annotation])] = &[$(($section, &[$(&$item,)+]),)+];
    };
}

table! {
    "Which load balancer" {
        TYPE "type" "With the gate `LoadBalancerTypeAnnotation`, `nlb` asks for an NLB and any other value for nothing."
            [clb(ANY), nlb(ANY)];
        CLASS "service.beta.kubernetes.io/class" "Leaves the Service to another controller." [clb(ANY)];
        TUNNEL_TYPE "tunnel-type" "Leaves the Service to another controller, even when empty." [clb(ANY)];
        ID "id" "Reuses your own load balancer, which is never created or deleted." [clb(AN_ID), nlb(AN_ID)];
        FORCE_OVERRIDE_LISTENERS "force-override-listeners" "Manages the Service's listeners on a reused load balancer."
            [clb(Exactly("true", "false")), nlb(Exactly("true", "false"))];
        PRESERVE_LB_ON_DELETE "preserve-lb-on-delete"
            "Keeps the load balancer, whole, when the Service goes. `false` does too."
            [clb(ANY), nlb(ANY)];
    }
    "The load balancer" {
        NAME "name" "By default `a` and the start of the Service's UID."
            [clb(A_NAME).sets(CLB, "LoadBalancerName"), nlb(A_NAME).sets(NLB, "LoadBalancerName")];
        ADDRESS_TYPE "address-type" "Public or private. Fixed on a CLB."
            [clb(OneOf(&["internet", "intranet"])).sets(CLB, "AddressType").or("internet"),
             nlb(OneOf(&["Internet", "Intranet"])).sets(NLB, "AddressType").or("Internet")];
        IP_VERSION "ip-version" "IPv4 by default. Fixed."
            [clb(OneOf(&["ipv4", "ipv6"])).sets(CLB, "AddressIPVersion"),
             nlb(OneOf(&["ipv4", "DualStack"])).sets(NLB, "AddressIpVersion")];
        RESOURCE_GROUP_ID "resource-group-id" "By default the cloud config's. Fixed."
            [clb(AN_ID).sets(CLB, "ResourceGroupId"), nlb(AN_ID).sets(NLB, "ResourceGroupId")];
        ADDITIONAL_RESOURCE_TAGS "additional-resource-tags" "While it is set, tags that it does not list are removed."
            [clb(Text("like `k=v,k2=`")), nlb(Text("like `k=v,k2=`"))];
        DELETE_PROTECTION "delete-protection"
            "Keeps others from deleting it. It is turned off when the Service goes. A new NLB always has it."
            [clb(ON_OFF).sets(CLB, "DeleteProtection").or("on")];
        MODIFICATION_PROTECTION "modification-protection" "Keeps the console from changing it. A new NLB always has it."
            [clb(OneOf(&["ConsoleProtection", "NonProtection"]))
                .sets(CLB, "ModificationProtectionStatus").or("ConsoleProtection")];
        INSTANCE_CHARGE_TYPE "instance-charge-type" "Pay for use, or for a size."
            [clb(OneOf(&["PayByCLCU", "PayBySpec"])).sets(CLB, "InstanceChargeType").or("PayByCLCU")];
        SPEC "spec" "The size under `PayBySpec`, by default `slb.s1.small`."
            [clb(Text("like `slb.s2.small`")).sets(CLB, "LoadBalancerSpec")];
        CHARGE_TYPE "charge-type" "How public traffic is billed."
            [clb(OneOf(&["paybytraffic", "paybybandwidth"])).sets(CLB, "InternetChargeType")];
        BANDWIDTH "bandwidth" "In Mbit/s. It is changed only with `paybybandwidth`."
            [clb(Form::Number { least: 1, most: 10240, or: Some(-1) }).sets(CLB, "Bandwidth")];
        VSWITCH_ID "vswitch-id" "Where a private CLB goes, by default one of the cluster's vSwitches. Read on creation."
            [clb(AN_ID).sets(CLB, "VSwitchId")];
        NETWORK_TYPE "network-type" "`classic` makes a private CLB without a vSwitch, and `alibaba` is the default. Fixed."
            [clb(OneOf(&["vpc", "classic", "alibaba"]))];
        IP "ip" "The private address. Fixed." [clb(Text("an IP address")).sets(CLB, "Address")];
        MASTER_ZONEID "master-zoneid" "The primary zone. Fixed." [clb(AN_ID).sets(CLB, "MasterZoneId")];
        SLAVE_ZONEID "slave-zoneid" "The standby zone. Fixed." [clb(AN_ID).sets(CLB, "SlaveZoneId")];
        EXTERNAL_IP_TYPE "external-ip-type" "`eip` publishes the CLB's elastic IPs, if it has any."
            [clb(Exactly("eip", "slb"))];
        HOSTNAME "hostname" "Is published in place of the address." [clb(Text("a DNS name"))];
        ZONE_MAPS "zone-maps" "At least two zones. Required unless the NLB is reused."
            [nlb(Text("like `zone:vswitch[:ip[:eip]],…`"))];
        SECURITY_GROUP_IDS "security-group-ids" "Exactly these are joined. Empty means none." [nlb(List("IDs"))];
        BANDWIDTH_PACKAGE_ID "bandwidth-package-id" "Is attached. Empty detaches it." [nlb(AN_ID)];
        IPV6_ADDRESS_TYPE "ipv6-address-type" "Whether the IPv6 addresses are public."
            [nlb(OneOf(&["Internet", "Intranet"]))];
        CROSS_ZONE_ENABLED "cross-zone-enabled" "Sends traffic to backends in other zones." [nlb(ON_OFF)];
    }
    "Listeners" {
        PROTOCOL_PORT "protocol-port" "A port that is not listed keeps its own protocol."
            [clb(Text("like `https:443,http:80`, with `tcp`, `udp`, `http` or `https`")),
             nlb(Text("like `TCPSSL:443,TCP:80`, with `TCP`, `UDP` or `TCPSSL`"))];
        SCHEDULER "scheduler" "How a backend is picked. `rr` ignores weights."
            [clb(OneOf(&["rr", "wrr", "wlc", "sch", "tch", "qch"])).sets(LISTENERS, "Scheduler").or("rr"),
             nlb(OneOf(&["Wrr", "Wlc", "rr", "sch", "tch", "qch"])).sets(NLB_GROUP, "Scheduler")];
        FORWARD_PORT "forward-port" "Redirects an HTTP port to an HTTPS one. A change replaces the listener."
            [clb(Text("like `80:443,8080:8443`"))];
        LISTENER_PORT_RANGE "listener-port-range" "Listens on a range in place of a port. ENI backends only."
            [nlb(Text("like `1000-2000:80,…`"))];
        ACL_STATUS "acl-status" "Turns access control on." [clb(ON_OFF).sets(LISTENERS, "AclStatus")];
        ACL_TYPE "acl-type" "Whether the lists allow or deny."
            [clb(OneOf(&["white", "black"])).sets(LISTENERS, "AclType").while_on(&ACL_STATUS)];
        ACL_ID "acl-id" "The access control lists." [clb(List("IDs")).sets(LISTENERS, "AclId").while_on(&ACL_STATUS)];
        IDLE_TIMEOUT "idle-timeout" "Seconds until an idle connection is closed."
            [clb(number(1, 60)).sets(LAYER_7, "IdleTimeout"), nlb(number(1, 3600)).sets(NLB_LISTENER, "IdleTimeout")];
        REQUEST_TIMEOUT "request-timeout" "Seconds to wait for a backend's answer."
            [clb(number(1, 180)).sets(LAYER_7, "RequestTimeout")];
        ESTABLISHED_TIMEOUT "established-timeout" "Seconds until an idle connection is closed."
            [clb(number(10, 900)).sets(TCP, "EstablishedTimeout")];
        PERSISTENCE_TIMEOUT "persistence-timeout" "Seconds for which a client keeps its backend."
            [clb(number(0, 3600)).sets(TCP, "PersistenceTimeout")];
        CPS "cps" "New connections a second in each zone; 0 is no limit."
            [nlb(number(0, 1_000_000)).sets(NLB_LISTENER, "Cps")];
        CONNECTION_DRAIN "connection-drain" "Lets connections to a removed backend finish."
            [clb(ON_OFF).sets(LAYER_4, "ConnectionDrain"), nlb(Switch).sets(NLB_GROUP, "ConnectionDrainEnabled")];
        CONNECTION_DRAIN_TIMEOUT "connection-drain-timeout" "Seconds that they get."
            [clb(number(10, 900)).sets(LAYER_4, "ConnectionDrainTimeout").while_on(&CONNECTION_DRAIN),
             nlb(number(1, 900)).sets(NLB_GROUP, "ConnectionDrainTimeout")];
        PROXY_PROTOCOL "proxy-protocol" "Passes the client's address by the PROXY protocol."
            [clb(Exactly("on", "off")).sets(LAYER_4, "ProxyProtocolV2Enabled"),
             nlb(Switch).sets(NLB_LISTENER, "ProxyProtocolEnabled")];
        PPV2_PVL_EP_ID_ENABLED "ppv2-pvl-ep-id-enabled" "Adds the PrivateLink endpoint's ID to it."
            [nlb(Switch).sets(NLB_PROXY, "Ppv2PrivateLinkEpIdEnabled")];
        PPV2_PVL_EPS_ID_ENABLED "ppv2-pvl-eps-id-enabled" "Adds the endpoint service's ID to it."
            [nlb(Switch).sets(NLB_PROXY, "Ppv2PrivateLinkEpsIdEnabled")];
        PPV2_PVL_VPC_ID_ENABLED "ppv2-pvl-vpc-id-enabled" "Adds the VPC's ID to it."
            [nlb(Switch).sets(NLB_PROXY, "Ppv2VpcIdEnabled")];
        STICKY_SESSION "sticky-session" "Keeps a client on one backend, by a cookie."
            [clb(ON_OFF).sets(LAYER_7, "StickySession").or("off")];
        STICKY_SESSION_TYPE "sticky-session-type" "Whose cookie: the CLB's or the backend's."
            [clb(OneOf(&["insert", "server"])).sets(LAYER_7, "StickySessionType")];
        COOKIE "cookie" "The backend's cookie, for `server`." [clb(A_NAME).sets(LAYER_7, "Cookie")];
        COOKIE_TIMEOUT "cookie-timeout" "Its life in seconds, for `insert`."
            [clb(number(1, 86400)).sets(LAYER_7, "CookieTimeout")];
        XFORWARDEDFOR_PROTO "xforwardedfor-proto" "Adds `X-Forwarded-Proto`."
            [clb(ON_OFF).sets(LAYER_7, "XForwardedFor_proto")];
        XFORWARDEDFOR_SLBPORT "xforwardedfor-slbport" "Adds a header with the listener's port."
            [clb(ON_OFF).sets(LAYER_7, "XForwardedFor_SLBPORT")];
        XFORWARDEDFOR_CLIENTSRCPORT "xforwardedfor-clientsrcport" "Adds a header with the client's port."
            [clb(ON_OFF).sets(LAYER_7, "XForwardedFor_ClientSrcPort")];
    }
    "TLS" {
        CERT_ID "cert-id" "The server's certificate. A CLB refuses a change to one that has expired."
            [clb(AN_ID).sets(HTTPS, "ServerCertificateId"), nlb(List("IDs")).sets(TCPSSL, "CertificateIds")];
        DOMAIN_EXTENSIONS "domain-extensions" "Exactly these certificates for other domains."
            [clb(Text("like `a.example:cert-1,b.example:cert-2`"))];
        ADDITIONAL_CERT_IDS "additional-cert-ids" "Exactly these further certificates. Empty means none."
            [nlb(List("IDs"))];
        TLS_CIPHER_POLICY "tls-cipher-policy" "The TLS versions and ciphers."
            [clb(Text("like `tls_cipher_policy_1_2`")).sets(HTTPS, "TLSCipherPolicy"),
             nlb(Text("like `tls_cipher_policy_1_2`")).sets(TCPSSL, "SecurityPolicyId")];
        HTTP2_ENABLED "http2-enabled" "Offers HTTP/2." [clb(ON_OFF).sets(HTTPS, "EnableHttp2")];
        CACERT "cacert" "Asks clients for a certificate." [nlb(Switch).sets(TCPSSL, "CaEnabled")];
        CACERT_ID "cacert-id" "The authorities that sign them." [nlb(List("IDs")).sets(TCPSSL, "CaCertificateIds")];
        ALPN "alpn" "Negotiates the application protocol." [nlb(Switch).sets(TCPSSL, "AlpnEnabled")];
        ALPN_POLICY "alpn-policy" "Which protocols are offered."
            [nlb(Text("like `HTTP2Preferred`")).sets(TCPSSL, "AlpnPolicy")];
    }
    "Health checks" {
        HEALTH_CHECK_FLAG "health-check-flag" "Turns the check on."
            [clb(ON_OFF).sets(LAYER_7, "HealthCheck").or("off"), nlb(Switch).sets(NLB_HEALTH, "HealthCheckEnabled")];
        HEALTH_CHECK_SWITCH "health-check-switch" "Turns the check on."
            [clb(ON_OFF).sets(LAYER_4, "HealthCheckSwitch")];
        HEALTH_CHECK_TYPE "health-check-type" "The check's protocol."
            [clb(OneOf(&["tcp", "http"])).sets(TCP, "HealthCheckType"),
             nlb_health(OneOf(&["TCP", "HTTP", "UDP"]), "HealthCheckType")];
        HEALTH_CHECK_CONNECT_PORT "health-check-connect-port" "By default each backend's own port."
            [clb(Form::Number { least: 1, most: 65535, or: Some(-520) }).sets(LISTENERS, "HealthCheckConnectPort"),
             nlb_health(number(1, 65535), "HealthCheckConnectPort")];
        HEALTH_CHECK_INTERVAL "health-check-interval" "Seconds between checks."
            [clb(number(1, 50)).sets(LISTENERS, "HealthCheckInterval"),
             nlb_health(number(1, 300), "HealthCheckInterval")];
        HEALTH_CHECK_CONNECT_TIMEOUT "health-check-connect-timeout" "Seconds to wait for an answer."
            [clb(number(1, 300)).sets(LAYER_4, "HealthCheckConnectTimeout"),
             nlb_health(number(1, 300), "HealthCheckConnectTimeout")];
        HEALTH_CHECK_TIMEOUT "health-check-timeout" "Seconds to wait for an answer."
            [clb(number(1, 300)).sets(LAYER_7, "HealthCheckTimeout")];
        HEALTHY_THRESHOLD "healthy-threshold" "Good checks until a backend is used."
            [clb(number(2, 10)).sets(LISTENERS, "HealthyThreshold"), nlb_health(number(2, 10), "HealthyThreshold")];
        UNHEALTHY_THRESHOLD "unhealthy-threshold" "Failed checks until it is not."
            [clb(number(2, 10)).sets(LISTENERS, "UnhealthyThreshold"), nlb_health(number(2, 10), "UnhealthyThreshold")];
        HEALTH_CHECK_URI "health-check-uri" "What an HTTP check asks for."
            [clb(Text("a path")).sets(NOT_UDP, "HealthCheckURI"), nlb_health(Text("a path"), "HealthCheckUrl")];
        HEALTH_CHECK_DOMAIN "health-check-domain" "Its `Host` header."
            [clb(Text("a DNS name")).sets(NOT_UDP, "HealthCheckDomain"),
             nlb_health(Text("a DNS name"), "HealthCheckDomain")];
        HEALTH_CHECK_METHOD "health-check-method" "Its method."
            [clb(OneOf(&["head", "get"])).sets(LAYER_7, "HealthCheckMethod"),
             nlb_health(OneOf(&["GET", "HEAD"]), "HttpCheckMethod")];
        HEALTH_CHECK_HTTPCODE "health-check-httpcode" "The answers that count as healthy."
            [clb(List("`http_2xx` to `http_5xx`")).sets(NOT_UDP, "HealthCheckHttpCode"),
             nlb_health(List("`http_2xx` to `http_5xx`"), "HealthCheckHttpCode")];
    }
    "Backends" {
        BACKEND_TYPE "service.beta.kubernetes.io/backend-type"
            "`eni` sends traffic straight to pods, and `ecs` through nodes."
            [clb(Exactly("eni", "ecs")), nlb(Exactly("eni", "ecs"))];
        BACKEND_LABEL "backend-label" "Only nodes with all of these labels."
            [clb(Text("like `k=v,k2=v2`")), nlb(Text("like `k=v,k2=v2`"))];
        REMOVE_UNSCHEDULED_BACKEND "remove-unscheduled-backend" "Leaves out cordoned nodes."
            [clb(Exactly("on", "off")), nlb(Exactly("on", "off"))];
        BACKEND_IP_VERSION "backend-ip-version"
            "Which pod addresses. Needs the gate `IPv6DualStack`, and an `ip-version` with IPv6."
            [clb(OneOf(&["ipv4", "ipv6"])), nlb(OneOf(&["ipv4", "ipv6", "DualStack"]))];
        DEFAULT_WEIGHT "default-weight" "Each backend's weight, by default 100. Not with the traffic policy `Local`."
            [clb(number(0, 100)), nlb(number(0, 100))];
        IGNORE_WEIGHT_UPDATE "ignore-weight-update" "Never changes the weight of a backend once it is in."
            [clb(Switch), nlb(Switch)];
        VGROUP_PORT "vgroup-port" "Puts a port's backends in your own group, on a reused load balancer."
            [clb(Text("like `rsp-1:80,rsp-2:443`")), nlb(Text("like `sgp-1:80,sgp-2:443`"))];
        WEIGHT "weight" "With `vgroup-port`, the weight that the Service's backends share."
            [clb(number(0, 100)), nlb(number(0, 100))];
        SERVER_GROUP_TYPE "server-group-type" "`Ip` names backends by address. A change makes a new group."
            [nlb(OneOf(&["Instance", "Ip"]))];
        PRESERVE_CLIENT_IP "preserve-client-ip" "Backends see the client's address."
            [nlb(Switch).sets(NLB_GROUP, "PreserveClientIpEnabled")];
    }
}
