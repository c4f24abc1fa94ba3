apiVersion: apps/v1
kind: Deployment
metadata:
  name: deckhand-alibaba
  namespace: kube-system
spec:
  # Two pods cannot share a host's port.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: deckhand-alibaba}
  template:
    metadata:
      labels: {app: deckhand-alibaba}
    spec:
      serviceAccountName: deckhand-alibaba
      # No Node has a pod network, or loses its taints, until this pod has run.
      hostNetwork: true
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: alibaba
          image: deckhand:v0.1.0
          args:
            - alibaba
            - --cloud-config=/etc/alibaba/cloud-config.conf
            # For routes, put --cluster-cidr in its place.
            - --configure-cloud-routes=false
            # Not the Go program's ports, so that both can run on one host during a swap.
            - --health-probe-bind-addr=127.0.0.1:10268
            - --metrics-bind-addr=127.0.0.1:10269
          ports:
            - {name: health, containerPort: 10268}
          livenessProbe:
            # The Node has no address to probe until it is initialised.
            httpGet: {host: 127.0.0.1, path: /healthz, port: health}
            initialDelaySeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/alibaba, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: deckhand-alibaba}
