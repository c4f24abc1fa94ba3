apiVersion: v1
kind: Namespace
metadata:
  name: open-cluster-management-agent
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: klusterlet-agent
  namespace: open-cluster-management-agent
spec:
  selector:
    matchLabels: {app: klusterlet-agent}
  template:
    metadata:
      labels: {app: klusterlet-agent}
    spec:
      serviceAccountName: klusterlet-work-sa
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: klusterlet-agent
          image: deckhand:v0.1.0
          # Add --spoke-cluster-name=NAME, or the agent makes a name up.
          args: [agent, --bootstrap-kubeconfig=/spoke/bootstrap/kubeconfig]
          livenessProbe:
            httpGet: {path: /healthz, port: 8443, scheme: HTTPS}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: 8443, scheme: HTTPS}
            initialDelaySeconds: 2
          resources:
            requests: {cpu: 2m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bootstrap, mountPath: /spoke/bootstrap, readOnly: true}
            - {name: hub-kubeconfig, mountPath: /spoke/hub-kubeconfig}
      volumes:
        - name: bootstrap
          secret: {secretName: bootstrap-hub-kubeconfig}
        - name: hub-kubeconfig
          emptyDir: {medium: Memory}
