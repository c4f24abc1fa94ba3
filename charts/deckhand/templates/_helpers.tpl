{{- define "deckhand.selector" -}}
app.kubernetes.io/name: deckhand
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .Values.role }}
{{- end }}

{{- define "deckhand.labels" -}}
{{ include "deckhand.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "deckhand.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "deckhand.labels" . | nindent 2 }}
{{- end }}

{{/* Empty for a role that runs once and ends. */}}
{{- define "deckhand.isController" -}}
{{ if ne .Values.role "node-servant" }}true{{ end }}
{{- end }}

{{/* As in files/ROLE/rbac.yaml. */}}
{{- define "deckhand.account" -}}
{{ .Release.Name }}{{ if eq .Values.role "agent" }}-work-sa{{ end }}
{{- end }}

{{- define "deckhand.podMetadata" -}}
labels:
  {{- mustMerge (include "deckhand.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
{{- with .Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "deckhand.container" -}}
name: deckhand
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ pick .Values "env" "resources" "securityContext" | toYaml }}
{{- end }}
