{{- with and (not (.Values.plan).enabled) (.Files.Get (printf "files/%s/rbac.yaml" .Values.role)) }}
{{ tpl . $ }}
{{- end }}
