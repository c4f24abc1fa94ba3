alerts:
  - alert: DeckhandCloudCallsFail
    expr: sum by (request) (increase(cloudprovider_gce_api_request_errors{JOB}[10m])) > 1
    for: 30m
    severity: warning
    summary: The Compute call {{ $labels.request }} has failed for half an hour.
  - alert: DeckhandLoadBalancersFail
    expr: sum(number_of_l4_netlbs{JOB,status="Error"} or number_of_l4_ilbs{JOB,feature="L4ILBInError"}) > 0
    for: 15m
    severity: warning
    summary: "{{ $value }} load balancers cannot be synced. Their Services' Events say why."
  - alert: DeckhandTenantsFail
    expr: sum(deckhand_gke_tenants{JOB,state="failing"}) > 0
    for: 15m
    severity: warning
    summary: "{{ $value }} tenants are in trouble. Their ProviderConfigs' conditions say why."
panels:
  - title: Compute calls
    unit: reqps
    legend: "{{request}}"
    expr: sum by (request) (rate(cloudprovider_gce_api_request_duration_seconds_count{JOB}[$__rate_interval]))
  - title: Failed Compute calls
    unit: reqps
    legend: "{{request}}"
    expr: sum by (request) (rate(cloudprovider_gce_api_request_errors{JOB}[$__rate_interval]))
  - {title: External load balancers, unit: short, legend: "{{status}}", expr: "sum by (status) (number_of_l4_netlbs{JOB})"}
  - {title: Internal load balancers, unit: short, legend: "{{feature}}", expr: "sum by (feature) (number_of_l4_ilbs{JOB})"}
  - {title: Tenants, unit: short, legend: "{{state}}", expr: "sum by (state) (deckhand_gke_tenants{JOB})"}
