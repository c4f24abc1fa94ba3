alerts: []
panels:
  # Each claim has a series of its own that starts at 1, in which a rate would see nothing.
  - title: Claims created, reused and resized since the start
    unit: short
    legend: "{{operation}}"
    expr: sum by (operation) (operator_discoblocks_pvc_operation_counter{JOB})
