# klusterlet: the operator that runs Open Cluster Management's agent from a Klusterlet.
# agent: that agent alone, with no operator.
# gce: the cloud controller manager for Google Compute Engine.
# alibaba: the cloud controller manager for Alibaba Cloud.
# node-servant: a Job that prepares one control plane node for OpenYurt.
# disk-config: gives pods the disks that DiskConfigs declare, and grows them.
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

plan:
  # Installs, in place of the role, a Job with read-only rights that shows what the role would change.
  enabled: false
  # A workload whose flags, variables and files to use in place of the values below, such as
  # daemonset/kube-system/cloud-controller-manager. The Job may then read the Secrets of that namespace.
  from: ""
  # More ClusterRole rules for the Job, as for the kinds in an agent's ManifestWorks.
  rules: []

agent:
  # The cluster's name on the hub. Required.
  clusterName: ""
  # A Secret in the release's namespace, whose key `kubeconfig` may ask the hub to join.
  bootstrapSecret: bootstrap-hub-kubeconfig

gce:
  # The start of the names of routes. On a running cluster, keep the Go program's --cluster-name.
  clusterName: kubernetes
  # The pods' range, or one for each IP family. With it, Nodes get pod ranges and routes; without it, neither.
  clusterCIDR: ""
  # The text of gce.conf. Whatever it leaves out comes from the metadata server.
  config: ""
  # Runs the Node controllers once for each ProviderConfig, in its project, and installs that CRD.
  tenants: false

alibaba:
  # The pods' range. With it, Nodes get routes.
  clusterCIDR: ""
  # What goes under `Global` in the cloud config. On a running cluster, keep the Go program's, above all its clusterID.
  # Without a key here or in `env`, the instance's RAM role is used.
  config: {}

nodeServant:
  # The control plane node to change. Required.
  nodeName: ""
  manifestsPath: /etc/kubernetes/manifests

diskConfig:
  # The CSI provisioners that a DiskConfig may use.
  drivers: [ebs.csi.aws.com, csi.storageos.com]
  # Refuses a pod that cannot get its disks. Otherwise it is admitted without them, with a warning.
  strictAdmission: true
  # Pods require a node that runs their driver. Otherwise they prefer one.
  strictScheduling: true
  # The namespaces whose pods go through the webhook; all, if empty. While no replica answers, they get no new pod.
  namespaceSelector: {}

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

alerts:
  # A PrometheusRule for the role. It and the dashboard read the job that `serviceMonitor` makes.
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabled: []

dashboard:
  # A ConfigMap that holds a Grafana dashboard, with the label that Grafana's sidecar looks for.
  enabled: false
  labels: {grafana_dashboard: "1"}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
