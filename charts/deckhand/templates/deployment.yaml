{{- if include "deckhand.isController" . }}
{{- $isAgent := eq .Values.role "agent" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "deckhand.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "deckhand.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "deckhand.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: {{ include "deckhand.account" . | quote }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" | toYaml | nindent 6 }}
      containers:
        - {{ include "deckhand.container" . | nindent 10 | trim }}
          args:
            - {{ .Values.role }}
            {{- if $isAgent }}
            - --spoke-cluster-name={{ .Values.agent.clusterName }}
            - --bootstrap-kubeconfig=/spoke/bootstrap/kubeconfig
            - {{ printf "--bootstrap-kubeconfig-secret=%s" .Values.agent.bootstrapSecret | quote }}
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          livenessProbe:
            # The agent fails this path, and no other, when it needs a restart to join again.
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          {{- if $isAgent }}
          volumeMounts:
            - {name: bootstrap, mountPath: /spoke/bootstrap, readOnly: true}
            - {name: hub-kubeconfig, mountPath: /spoke/hub-kubeconfig}
      volumes:
        - name: bootstrap
          secret: {secretName: {{ .Values.agent.bootstrapSecret | quote }}}
        - name: hub-kubeconfig
          emptyDir: {medium: Memory}
          {{- end }}
{{- end }}
