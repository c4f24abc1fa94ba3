{{- if and .Values.crds.install (not (.Values.plan).enabled) }}
{{- $folder := ternary "{gce,gke-tenant}" .Values.role (and (eq .Values.role "gce") (not (empty .Values.gce.tenants))) }}
{{- range $path, $_ := .Files.Glob (printf "files/%s/crds/*.yaml" $folder) }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- if or (not $live) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) $.Release.Name) }}
---
{{- /* Deleting a CRD deletes its objects, and with AppliedManifestWorks every workload. */}}
{{ mustMerge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
