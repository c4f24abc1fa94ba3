# Alerts and panels for every controller. Each role's own are in the file of its name. JOB selects the release's series.
alerts:
  - alert: DeckhandDown
    expr: absent(deckhand_build_info{JOB})
    for: 10m
    severity: critical
    summary: No replica answers a scrape. Look at the pods, and run deckhand doctor with their flags.
  - alert: DeckhandHasNoLeader
    expr: max by (name) (leader_election_master_status{JOB}) == 0
    for: 10m
    severity: critical
    summary: No replica holds the Lease {{ $labels.name }}. deckhand doctor says who does.
  - alert: DeckhandPassesKeepFailing
    # A failing key is retried at least every few minutes, so the window bridges its back-off.
    expr: sum by (name) (increase(workqueue_retries_total{JOB}[10m])) > 1
    for: 30m
    severity: warning
    summary: Passes of {{ $labels.name }} have failed for half an hour. The log and the Warning Events say why.
  - alert: DeckhandPassIsStuck
    expr: max by (name) (workqueue_longest_running_processor_seconds{JOB}) > 900
    for: 5m
    severity: warning
    summary: A pass of {{ $labels.name }} has run for over 15 minutes.
  - alert: DeckhandApiServerFails
    expr: >-
      sum by (host) (rate(rest_client_requests_total{JOB,code=~"5..|<error>"}[10m]))
      / sum by (host) (rate(rest_client_requests_total{JOB}[10m])) > 0.1
    for: 15m
    severity: warning
    summary: Over a tenth of the requests to {{ $labels.host }} fail.
panels:
  - {title: Replicas, unit: short, legend: "{{version}}", expr: "sum by (version) (deckhand_build_info{JOB})"}
  - {title: Leaders, unit: short, legend: "{{name}}", expr: "sum by (name) (leader_election_master_status{JOB})"}
  - {title: Memory, unit: bytes, legend: "{{pod}}", expr: "process_resident_memory_bytes{JOB}"}
  - {title: CPU, unit: percentunit, legend: "{{pod}}", expr: "rate(process_cpu_seconds_total{JOB}[$__rate_interval])"}
  - {title: Keys waiting, unit: short, legend: "{{name}}", expr: "sum by (name) (workqueue_depth{JOB})"}
  - title: Failed passes
    unit: ops
    legend: "{{name}}"
    expr: sum by (name) (rate(workqueue_retries_total{JOB}[$__rate_interval]))
  - title: Mean time of a pass
    unit: s
    legend: "{{name}}"
    expr: >-
      sum by (name) (rate(workqueue_work_duration_seconds_sum{JOB}[$__rate_interval]))
      / sum by (name) (rate(workqueue_work_duration_seconds_count{JOB}[$__rate_interval]))
  - title: Requests to API servers
    unit: reqps
    legend: "{{method}} {{code}}"
    expr: sum by (method, code) (rate(rest_client_requests_total{JOB}[$__rate_interval]))
  - title: Time to a reply, 99th percentile
    unit: s
    legend: "{{host}}"
    expr: >-
      histogram_quantile(0.99, sum by (host, le) (rate(rest_client_request_duration_seconds_bucket{JOB}[$__rate_interval])))
