{{- if and (eq .Values.role "gce") (not (.Values.plan).enabled) }}
{{- /* A new name restarts the pods, which read the file only once. */}}
{{- $secret := printf "%s-%s" .Release.Name (sha256sum .Values.gce.config | trunc 8) }}
apiVersion: v1
kind: Secret
metadata:
  {{- set (include "deckhand.metadata" . | fromYaml) "name" $secret | toYaml | nindent 2 }}
data:
  gce.conf: {{ b64enc .Values.gce.config | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "deckhand.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Two pods cannot share a host's port.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "deckhand.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "deckhand.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ include "deckhand.account" . | quote }}
      {{- include "deckhand.cloudPod" . | nindent 6 }}
      containers:
        - {{ include "deckhand.container" . | nindent 10 | trim }}
          args:
            - gce
            - --cloud-config=/etc/gce/gce.conf
            - --cluster-name={{ .Values.gce.clusterName }}
            {{- with .Values.gce.clusterCIDR }}
            - {{ printf "--cluster-cidr=%s" . | quote }}
            - --allocate-node-cidrs
            {{- else }}
            - --configure-cloud-routes=false
            {{- end }}
            {{- if .Values.gce.tenants }}
            - --controllers=*,gke-tenant
            - --enable-gke-tenant-controller
            {{- end }}
            # Not the Go program's 10258, so that both can run on one host during a swap.
            - --secure-port=10268
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10268}
          livenessProbe:
            # The Node has no address to probe until it is initialised.
            httpGet: {host: 127.0.0.1, path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          volumeMounts:
            - {name: config, mountPath: /etc/gce, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: {{ $secret | quote }}}
{{- end }}
