{{- if and (eq .Values.role "node-servant") (not (.Values.plan).enabled) }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each upgrade runs a new one.
  name: {{ printf "%s-%d" .Release.Name .Release.Revision | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "deckhand.labels" . | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      {{- include "deckhand.podMetadata" . | nindent 6 }}
    spec:
      restartPolicy: Never
      nodeName: {{ .Values.nodeServant.nodeName | quote }}
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      # The manifest belongs to root. No capability is needed beyond that.
      securityContext:
        {{- mustMergeOverwrite (deepCopy .Values.podSecurityContext) (dict "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 0) | toYaml | nindent 8 }}
      {{- pick .Values "imagePullSecrets" "priorityClassName" | toYaml | nindent 6 }}
      containers:
        - {{ include "deckhand.container" . | nindent 10 | trim }}
          args:
            - node-servant
            - config
            - control-plane
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          volumeMounts:
            - {name: manifests, mountPath: /etc/kubernetes/manifests}
      volumes:
        - name: manifests
          hostPath: {path: {{ .Values.nodeServant.manifestsPath | quote }}, type: Directory}
{{- end }}
