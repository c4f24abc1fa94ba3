{{- if (.Values.plan).enabled }}
{{- $name := printf "%s-plan" .Release.Name }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $running) .Release.Name }}
{{- fail "plan.enabled would remove this release's controller: install the plan under another release name" }}
{{- end }}
{{- $labels := include "deckhand.labels" . | fromYaml }}
{{- $account := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace }}
{{- $rbac := "rbac.authorization.k8s.io" }}

{{- /* The pod and its config are those that the release would run, so that the plan is the release's own. */}}
{{- $values := set (deepCopy .Values) "plan" (dict "enabled" false) }}
{{- $real := dict "Values" $values "Release" .Release "Chart" .Chart "Files" .Files "Template" .Template }}
{{- $file := get (dict "gce" "gce" "alibaba" "alibaba" "node-servant" "job") .Values.role | default "deployment" }}
{{- $objects := list }}
{{- $pod := dict }}
{{- range include (printf "%s/%s.yaml" .Template.BasePath $file) $real | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if ne $object.kind "Secret" }}
{{- $pod = $object.spec.template }}
{{- else if not $.Values.plan.from }}
{{- $objects = append $objects $object }}
{{- end }}
{{- end }}
{{- $container := omit (first $pod.spec.containers) "ports" "livenessProbe" "readinessProbe" }}
{{- $_ := set $container "args" (prepend $container.args "plan") }}
{{- range $container.volumeMounts }}
{{- $_ = set . "readOnly" true }}
{{- end }}

{{- /* What the role may read, and nothing else. */}}
{{- $roles := list (dict "kind" "ClusterRole" "rules" .Values.plan.rules) }}
{{- range tpl (.Files.Get (printf "files/%s/rbac.yaml" .Values.role)) . | splitList "\n---\n" }}
{{- $role := fromYaml . }}
{{- $rules := list }}
{{- range $rule := $role.rules }}
{{- $verbs := list }}
{{- range list "get" "list" }}
{{- if has . $rule.verbs }}{{ $verbs = append $verbs . }}{{ end }}
{{- end }}
{{- if $verbs }}{{ $rules = append $rules (set $rule "verbs" $verbs) }}{{ end }}
{{- end }}
{{- $roles = append $roles (dict "kind" $role.kind "namespace" (dig "metadata" "namespace" "" $role) "rules" $rules) }}
{{- end }}

{{- with .Values.plan.from }}
{{- $parts := splitList "/" . }}
{{- $group := get (dict "pod" "" "job" "batch" "deployment" "apps" "daemonset" "apps" "statefulset" "apps") (first $parts) }}
{{- $workload := dict "apiGroups" (list $group) "resources" (list (printf "%ss" (first $parts))) "resourceNames" (list (last $parts)) "verbs" (list "get") }}
{{- $mounted := dict "apiGroups" (list "") "resources" (list "secrets" "configmaps") "verbs" (list "get") }}
{{- $roles = append $roles (dict "kind" "Role" "namespace" (index $parts 1) "rules" (list $workload $mounted)) }}
{{- $_ = set $container "args" (concat (list "plan" (printf "--from=%s" .)) $.Values.args) }}
{{- $_ = set $container "env" $.Values.env }}
{{- $_ = set $container "volumeMounts" (list (dict "name" "copies" "mountPath" "/tmp")) }}
{{- $_ = set $pod.spec "volumes" (list (dict "name" "copies" "emptyDir" (dict "medium" "Memory"))) }}
{{- $_ = unset $pod.spec "automountServiceAccountToken" }}
{{- end }}

{{- $objects = append $objects (dict "apiVersion" "v1" "kind" "ServiceAccount" "metadata" (dict "name" $name "namespace" .Release.Namespace "labels" $labels)) }}
{{- range $index, $role := $roles }}
{{- if $role.rules }}
{{- $metadata := dict "name" (printf "%s-%d" $name $index) "labels" $labels }}
{{- with $role.namespace }}{{ $_ = set $metadata "namespace" . }}{{ end }}
{{- $reference := dict "apiGroup" $rbac "kind" $role.kind "name" $metadata.name }}
{{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" $role.kind "metadata" $metadata "rules" $role.rules) }}
{{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" (printf "%sBinding" $role.kind) "metadata" $metadata "roleRef" $reference "subjects" (list $account)) }}
{{- end }}
{{- end }}
{{- if eq .Values.role "agent" }}
{{- /* For the hub's manifests, where the agent has `admin`. */}}
{{- $reference := dict "apiGroup" $rbac "kind" "ClusterRole" "name" "view" }}
{{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" "ClusterRoleBinding" "metadata" (dict "name" (printf "%s-view" $name) "labels" $labels) "roleRef" $reference "subjects" (list $account)) }}
{{- end }}

{{- $_ = set $pod.spec "containers" (list $container) }}
{{- $_ = set $pod.spec "serviceAccountName" $name }}
{{- $_ = set $pod.spec "restartPolicy" "Never" }}
{{- /* A Job cannot be changed, so each upgrade runs a new one. */}}
{{- $metadata := dict "name" (printf "%s-%d" $name .Release.Revision) "namespace" .Release.Namespace "labels" $labels }}
{{- range append $objects (dict "apiVersion" "batch/v1" "kind" "Job" "metadata" $metadata "spec" (dict "backoffLimit" 0 "template" $pod)) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
