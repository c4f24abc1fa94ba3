{{- with .Files.Get (printf "files/%s/rbac.yaml" .Values.role) }}
{{ tpl . $ }}
{{- end }}
