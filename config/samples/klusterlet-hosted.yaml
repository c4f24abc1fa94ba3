# An agent that runs here, in the namespace edge-1, and manages another cluster. That namespace needs the Secrets
# bootstrap-hub-kubeconfig and external-managed-kubeconfig.
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata:
  name: edge-1
spec:
  clusterName: edge-1
  deployOption:
    mode: SingletonHosted
  imagePullSpec: deckhand:v0.1.0
