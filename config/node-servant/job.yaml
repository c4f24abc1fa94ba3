apiVersion: batch/v1
kind: Job
metadata:
  name: node-servant
  namespace: kube-system
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # With several control plane nodes, set nodeName and run it for one after the other.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node-servant
          image: deckhand:v0.1.0
          args: [node-servant, config, control-plane]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: manifests, mountPath: /etc/kubernetes/manifests}
      volumes:
        - name: manifests
          hostPath: {path: /etc/kubernetes/manifests, type: Directory}
