{{- if and .Values.serviceMonitor.enabled (include "deckhand.isController" .) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "deckhand.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "deckhand.selector" . | nindent 4 }}
  ports:
    {{- if include "deckhand.hasPlainPorts" . }}
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- else }}
    - {name: https, port: 8443, targetPort: https}
---
# /metrics asks the API server who the caller is.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s:auth-delegator" .Release.Name | quote }}
  labels:
    {{- include "deckhand.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - kind: ServiceAccount
    name: {{ include "deckhand.account" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
    {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mustMerge (include "deckhand.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "deckhand.selector" . | nindent 6 }}
  endpoints:
    {{- if include "deckhand.hasPlainPorts" . }}
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
    {{- else }}
    - port: https
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is self-signed.
      tlsConfig: {insecureSkipVerify: true}
    {{- end }}
{{- end }}
