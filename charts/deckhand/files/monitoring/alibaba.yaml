alerts:
  - alert: DeckhandCloudCallsFail
    expr: >-
      sum by (product) (rate(deckhand_alibaba_calls_total{JOB,result!="ok"}[10m]))
      / sum by (product) (rate(deckhand_alibaba_calls_total{JOB}[10m])) > 0.2
    for: 30m
    severity: warning
    summary: Over a fifth of the calls to {{ $labels.product }} fail or are throttled.
  - alert: DeckhandLoadBalancersFail
    expr: sum by (type) (increase(ccm_slb_operation_result{JOB,status="Fail"}[10m])) > 1
    for: 30m
    severity: warning
    summary: Passes over load balancers of {{ $labels.type }} keep failing. Their Services' Events say why.
panels:
  - title: Cloud calls
    unit: reqps
    legend: "{{product}} {{result}}"
    expr: sum by (product, result) (rate(deckhand_alibaba_calls_total{JOB}[$__rate_interval]))
  - title: Passes over load balancers
    unit: ops
    legend: "{{type}} {{status}}"
    expr: sum by (type, status) (rate(ccm_slb_operation_result{JOB}[$__rate_interval]))
  - title: Time of a pass over a load balancer, 90th percentile
    unit: ms
    legend: "{{type}}"
    expr: >-
      histogram_quantile(0.9, sum by (type, le) (rate(ccm_slb_latencies_duration_milliseconds_bucket{JOB}[$__rate_interval])))
