# A small web server for the managed cluster "cluster1". `make demo` delivers this file.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: hello
  namespace: cluster1 # on the hub, each managed cluster has a namespace of its own name
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: Namespace
        metadata:
          name: hello
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: page
          namespace: hello
        data:
          index.html: Hello from the hub
      - apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: web
          namespace: hello
        spec:
          replicas: 2
          selector:
            matchLabels: {app: web}
          template:
            metadata:
              labels: {app: web}
            spec:
              containers:
                - name: nginx
                  image: nginx:1.29-alpine
                  volumeMounts:
                    - {name: page, mountPath: /usr/share/nginx/html}
              volumes:
                - name: page
                  configMap: {name: page}
      - apiVersion: v1
        kind: Service
        metadata:
          name: web
          namespace: hello
        spec:
          selector: {app: web}
          ports:
            - port: 80
  # Feedback rules copy values from the live objects into this work's status on the hub.
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: hello, name: web}
      feedbackRules:
        - type: WellKnownStatus
    - resourceIdentifier: {group: "", resource: services, namespace: hello, name: web}
      feedbackRules:
        - type: JSONPaths
          jsonPaths:
            - {name: ClusterIP, path: .spec.clusterIP}
