# For the roles that have a brake: agent, gce and alibaba.
alerts:
  - alert: DeckhandHoldsDeletes
    expr: max by (kind) (deckhand_brake_held_deletes{JOB}) > 0
    for: 1m
    severity: critical
    summary: The brake holds {{ $value }} deletes of {{ $labels.kind }}. Its Warning Event says how to release them.
panels:
  - {title: Deletes held by the brake, unit: short, legend: "{{kind}}", expr: "max by (kind) (deckhand_brake_held_deletes{JOB})"}
  - title: Trips of the brake in an hour
    unit: short
    legend: "{{kind}}"
    expr: sum by (kind) (increase(deckhand_brake_trips_total{JOB}[1h]))
