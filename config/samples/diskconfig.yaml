apiVersion: discoblocks.ondat.io/v1
kind: DiskConfig
metadata:
  name: data
  namespace: default
spec:
  storageClassName: ebs-sc
  podSelector: {app: db}
  capacity: 1Gi
  mountPointPattern: /data/disk-%d
  policy:
    upscaleTriggerPercentage: 80
    extendCapacity: 1Gi
    maximumCapacityOfDisk: 2Gi
    maximumNumberOfDisks: 2
    coolDown: 10s
