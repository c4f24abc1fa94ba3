apiVersion: v1
kind: Namespace
metadata:
  name: open-cluster-management
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: klusterlet
  namespace: open-cluster-management
spec:
  selector:
    matchLabels: {app: klusterlet}
  template:
    metadata:
      labels: {app: klusterlet}
    spec:
      serviceAccountName: klusterlet
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: klusterlet
          image: deckhand:v0.1.0
          args: [klusterlet]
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
