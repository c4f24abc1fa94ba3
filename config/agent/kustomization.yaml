# Apply appliedmanifestworks.yaml and clusterclaims.yaml from ../crds first. They are left out on purpose: deleting
# this base would take every AppliedManifestWork with it, and so every workload.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, rbac.yaml]
