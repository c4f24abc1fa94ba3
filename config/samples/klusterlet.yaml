# One agent pod, which joins the hub in the Secret open-cluster-management-agent/bootstrap-hub-kubeconfig.
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata:
  name: klusterlet
spec:
  clusterName: cluster1
  deployOption:
    mode: Singleton
  imagePullSpec: deckhand:v0.1.0
