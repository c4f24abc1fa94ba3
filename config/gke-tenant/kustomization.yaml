apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gce, crd.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--controllers=*,gke-tenant"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-gke-tenant-controller}
