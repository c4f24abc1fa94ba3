apiVersion: apps/v1
kind: Deployment
metadata:
  name: deckhand-gce
  namespace: kube-system
spec:
  # Two pods cannot share a host's port.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: deckhand-gce}
  template:
    metadata:
      labels: {app: deckhand-gce}
    spec:
      serviceAccountName: deckhand-gce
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
        - name: gce
          image: deckhand:v0.1.0
          args:
            - gce
            - --cloud-config=/etc/gce/gce.conf
            # For routes, put --cluster-name, --cluster-cidr and --allocate-node-cidrs in its place.
            - --configure-cloud-routes=false
            # Not the Go program's 10258, so that both can run on one host during a swap.
            - --secure-port=10268
          ports:
            - {name: https, containerPort: 10268}
          livenessProbe:
            # The Node has no address to probe until it is initialised.
            httpGet: {host: 127.0.0.1, path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gce, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: deckhand-gce}
