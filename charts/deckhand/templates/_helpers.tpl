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

{{/* Empty for a release that runs once and ends. */}}
{{- define "deckhand.isController" -}}
{{ if and (ne .Values.role "node-servant") (not (.Values.plan).enabled) }}true{{ end }}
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
env: {{ concat (include "deckhand.roleEnv" . | fromYamlArray) .Values.env | default list | toJson }}
{{ pick .Values "resources" "securityContext" | toYaml }}
{{- end }}

{{- define "deckhand.roleEnv" -}}
{{- if eq .Values.role "disk-config" -}}
- {name: SUPPORTED_CSI_DRIVERS, value: {{ join "," .Values.diskConfig.drivers | quote }}}
- {name: MUTATOR_STRICT_MODE, value: {{ quote .Values.diskConfig.strictAdmission }}}
- {name: SCHEDULER_STRICT_MODE, value: {{ quote .Values.diskConfig.strictScheduling }}}
{{- else -}}
[]
{{- end }}
{{- end }}

{{/* Empty unless the role serves /metrics and its health checks on two plain HTTP ports. */}}
{{- define "deckhand.hasPlainPorts" -}}
{{ if eq .Values.role "alibaba" "disk-config" }}true{{ end }}
{{- end }}

{{/* Where and how a cloud controller manager runs. */}}
{{- define "deckhand.cloudPod" -}}
{{- $controlPlane := dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" -}}
{{- $uninitialized := dict "key" "node.cloudprovider.kubernetes.io/uninitialized" "operator" "Exists" -}}
{{- $notReady := dict "key" "node.kubernetes.io/not-ready" "operator" "Exists" "effect" "NoSchedule" -}}
{{- $unrouted := dict "key" "node.kubernetes.io/network-unavailable" "operator" "Exists" -}}
# No Node has a pod network, or loses its taints, until this pod has run.
hostNetwork: true
tolerations:
  {{- concat (list $controlPlane $uninitialized $notReady $unrouted) .Values.tolerations | toYaml | nindent 2 }}
nodeSelector:
  {{- .Values.nodeSelector | default (dict $controlPlane.key "") | toYaml | nindent 2 }}
priorityClassName: {{ .Values.priorityClassName | default "system-cluster-critical" | quote }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{ pick .Values "imagePullSecrets" "affinity" | toYaml }}
{{- end }}
