{{- /* Both are missing from the values that `helm upgrade --reuse-values` keeps of an older chart. */}}
{{- if and (or (.Values.alerts).enabled (.Values.dashboard).enabled) (include "deckhand.isController" .) }}
{{- $job := printf "{job=%q,namespace=%q" .Release.Name .Release.Namespace }}
{{- $alerts := list }}
{{- $panels := list }}
{{- range list (has .Values.role (list "agent" "gce" "alibaba") | ternary "brake" "") .Values.role "common" }}
{{- $file := $.Files.Get (printf "files/monitoring/%s.yaml" .) | fromYaml }}
{{- $alerts = concat $alerts ($file.alerts | default list) }}
{{- $panels = concat $panels ($file.panels | default list) }}
{{- end }}

{{- if (.Values.alerts).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mustMerge (include "deckhand.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: {{ printf "deckhand-%s" .Values.role }}
      rules:
        {{- range $alerts }}
        {{- if not (has .alert $.Values.alerts.disabled) }}
        - alert: {{ .alert }}
          expr: {{ replace "{JOB" $job .expr | quote }}
          for: {{ .for }}
          labels: {severity: {{ .severity }}, job: {{ quote $.Release.Name }}, namespace: {{ quote $.Release.Namespace }}}
          annotations: {summary: {{ quote .summary }}}
        {{- end }}
        {{- end }}
{{- end }}

{{- if (.Values.dashboard).enabled }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $laidOut := list }}
{{- range $index, $panel := $panels }}
{{- $laidOut = append $laidOut (dict
  "id" (add1 $index)
  "type" "timeseries"
  "title" .title
  "datasource" $source
  "gridPos" (dict "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)) "w" 8 "h" 8)
  "fieldConfig" (dict "defaults" (dict "unit" .unit "min" 0) "overrides" list)
  "targets" (list (dict "refId" "A" "datasource" $source "expr" (replace "{JOB" $job .expr) "legendFormat" .legend))
) }}
{{- end }}
{{- $release := printf "%s/%s" .Release.Namespace .Release.Name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mustMerge (include "deckhand.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  {{ printf "deckhand-%s-%s.json" .Release.Namespace .Release.Name }}: |
    {{- dict
      "uid" (printf "deckhand-%s" (sha256sum $release | trunc 12))
      "title" (printf "deckhand %s (%s)" .Values.role $release)
      "tags" (list "deckhand")
      "schemaVersion" 39
      "refresh" "1m"
      "time" (dict "from" "now-6h" "to" "now")
      "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")))
      "panels" $laidOut
      | toPrettyJson | nindent 4 }}
{{- end }}
{{- end }}
