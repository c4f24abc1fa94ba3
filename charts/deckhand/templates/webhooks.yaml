{{- if and (eq .Values.role "disk-config") (not (.Values.plan).enabled) }}
{{- /* The names are Discoblocks'. The role may update these two configurations alone, to fill in each caBundle. */}}
apiVersion: v1
kind: Service
metadata:
  name: discoblocks-webhook-service
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    {{- include "deckhand.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: discoblocks-validating-webhook-configuration
  labels:
    {{- include "deckhand.labels" . | nindent 4 }}
webhooks:
  - name: validatediskconfig.kb.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: discoblocks-webhook-service
        namespace: {{ .Release.Namespace | quote }}
        path: /validate-discoblocks-ondat-io-v1-diskconfig
    rules:
      - {apiGroups: [discoblocks.ondat.io], apiVersions: [v1], resources: [diskconfigs], operations: [CREATE, UPDATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: discoblocks-mutating-webhook-configuration
  labels:
    {{- include "deckhand.labels" . | nindent 4 }}
webhooks:
  - name: mpod.kb.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: discoblocks-webhook-service
        namespace: {{ .Release.Namespace | quote }}
        path: /mutate-v1-pod
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector: {{ toJson .Values.diskConfig.namespaceSelector }}
    # Without this, nothing could start deckhand again once it was down.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [deckhand]}
{{- end }}
