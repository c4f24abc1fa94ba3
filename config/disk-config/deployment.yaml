apiVersion: apps/v1
kind: Deployment
metadata:
  name: discoblocks-controller-manager
  namespace: kube-system
spec:
  # No pod can be created while no replica answers.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: deckhand, app.kubernetes.io/component: disk-config}
  template:
    metadata:
      labels: {app.kubernetes.io/name: deckhand, app.kubernetes.io/component: disk-config}
    spec:
      serviceAccountName: discoblocks-controller-manager
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: deckhand:v0.1.0
          args: [disk-config, --leader-elect]
          env:
            - {name: SUPPORTED_CSI_DRIVERS, value: "ebs.csi.aws.com,csi.storageos.com"}
            - {name: MUTATOR_STRICT_MODE, value: "true"}
            - {name: SCHEDULER_STRICT_MODE, value: "true"}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            initialDelaySeconds: 2
          resources:
            requests: {cpu: 2m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
