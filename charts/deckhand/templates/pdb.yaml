{{- if and .Values.podDisruptionBudget.enabled (include "deckhand.isController" .) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "deckhand.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "deckhand.selector" . | nindent 6 }}
{{- end }}
