# Manifests that leave out much that the API server fills in, or say things that it stores differently.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, creationTimestamp: null, annotations: {}}
spec:
  strategy: {}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, creationTimestamp: null}
    spec:
      serviceAccountName: web
      hostNetwork: false
      tolerations: []
      initContainers: [{name: first, image: setup}]
      containers:
        - name: main
          image: web:1
          ports: [{containerPort: 80}]
          env: [{name: EMPTY, value: ""}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          resources: {limits: {cpu: 0.5, memory: 1024Mi}}
          readinessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
          volumeMounts: [{name: a, mountPath: /a, readOnly: false}]
      volumes:
        - {name: a, configMap: {name: a}}
        - {name: b, secret: {secretName: b}}
        - {name: c, hostPath: {path: /c}}
        - {name: d, projected: {sources: [{serviceAccountToken: {path: token}}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web:latest}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  serviceName: web
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web:1}]}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: web}
spec:
  schedule: 0 0 1 1 *
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: web:1}]}}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: web}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web}
roleRef: {kind: Role, name: reader}
subjects: [{kind: User, name: someone}, {kind: ServiceAccount, name: web}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: cluster-wide}
provisioner: test.example
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: cluster-wide}
webhooks:
  - name: none.test.example
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: none, name: none}}
    rules: [{apiGroups: [none.test.example], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]
