# deckhand fills in each caBundle.
apiVersion: v1
kind: Service
metadata:
  name: discoblocks-webhook-service
  namespace: kube-system
spec:
  selector: {app.kubernetes.io/name: deckhand, app.kubernetes.io/component: disk-config}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: discoblocks-validating-webhook-configuration
webhooks:
  - name: validatediskconfig.kb.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: discoblocks-webhook-service
        namespace: kube-system
        path: /validate-discoblocks-ondat-io-v1-diskconfig
    rules:
      - {apiGroups: [discoblocks.ondat.io], apiVersions: [v1], resources: [diskconfigs], operations: [CREATE, UPDATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: discoblocks-mutating-webhook-configuration
webhooks:
  - name: mpod.kb.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    # Containers that other webhooks add get the disks too.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {name: discoblocks-webhook-service, namespace: kube-system, path: /mutate-v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # Without this, nothing could start deckhand again once it was down.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [deckhand]}
