{{- if and (eq .Values.role "alibaba") (not (.Values.plan).enabled) }}
{{- $config := dict "Global" .Values.alibaba.config | toJson }}
{{- /* A new name restarts the pods, which read only the key again. */}}
{{- $secret := printf "%s-%s" .Release.Name (sha256sum $config | trunc 8) }}
apiVersion: v1
kind: Secret
metadata:
  {{- set (include "deckhand.metadata" . | fromYaml) "name" $secret | toYaml | nindent 2 }}
data:
  cloud-config.conf: {{ b64enc $config | quote }}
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
            - alibaba
            - --cloud-config=/etc/alibaba/cloud-config.conf
            {{- with .Values.alibaba.clusterCIDR }}
            - {{ printf "--cluster-cidr=%s" . | quote }}
            {{- else }}
            - --configure-cloud-routes=false
            {{- end }}
            # Not the Go program's ports, so that both can run on one host during a swap.
            - --health-probe-bind-addr=127.0.0.1:10268
            - --metrics-bind-addr={{ if .Values.serviceMonitor.enabled }}:10269{{ else }}127.0.0.1:10269{{ end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: health, containerPort: 10268}
            - {name: metrics, containerPort: 10269}
          livenessProbe:
            # The Node has no address to probe until it is initialised.
            httpGet: {host: 127.0.0.1, path: /healthz, port: health}
            initialDelaySeconds: 2
          volumeMounts:
            - {name: config, mountPath: /etc/alibaba, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: {{ $secret | quote }}}
{{- end }}
