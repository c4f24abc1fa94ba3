# klusterlet: the operator that runs Open Cluster Management's agent from a Klusterlet.
# agent: that agent alone, with no operator.
# node-servant: a Job that prepares one control plane node for OpenYurt.
role: klusterlet

image:
  repository: deckhand
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More flags for the role, and more environment variables.
args: []
env: []

agent:
  # The cluster's name on the hub. Required.
  clusterName: ""
  # A Secret in the release's namespace, whose key `kubeconfig` may ask the hub to join.
  bootstrapSecret: bootstrap-hub-kubeconfig

nodeServant:
  # The control plane node to change. Required.
  nodeName: ""
  manifestsPath: /etc/kubernetes/manifests

crds:
  # Installs the role's CRDs, unless something else already has. Uninstalling never deletes them.
  install: true

# One replica leads, and the others stand by.
replicas: 1

# From the benchmark: see docs/performance.md. There is no limit, because memory follows the fleet's work.
resources:
  requests:
    cpu: 2m
    memory: 16Mi

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  # Needs the Prometheus operator, and a Prometheus that may `get` the URL /metrics.
  enabled: false
  interval: 60s
  labels: {}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
