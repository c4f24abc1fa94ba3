{{- /* A role whose pod is quite different has a file of its own. */}}
{{- if and (has .Values.role (list "klusterlet" "agent" "disk-config")) (not (.Values.plan).enabled) }}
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
            {{- if eq .Values.role "disk-config" }}
            - --leader-elect
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          {{- if include "deckhand.hasPlainPorts" . }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            initialDelaySeconds: 2
          {{- else }}
          ports:
            - {name: https, containerPort: 8443}
          livenessProbe:
            # The agent fails this path, and no other, when it needs a restart to join again.
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            initialDelaySeconds: 2
          {{- end }}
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
