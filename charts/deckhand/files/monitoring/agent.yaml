alerts:
  - alert: DeckhandWaitsForACertificate
    expr: sum by (reason) (deckhand_certificate_requests_held{JOB}) > 0
    for: 30m
    severity: warning
    summary: A request for a certificate is {{ $labels.reason }} on the hub. The agent's log names it.
panels:
  - title: Certificates awaited
    unit: short
    legend: "{{reason}}"
    expr: sum by (reason) (deckhand_certificate_requests_held{JOB})
