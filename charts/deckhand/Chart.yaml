apiVersion: v2
name: deckhand
description: One small binary that stands in for Go Kubernetes controllers
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [open-cluster-management, openyurt, edge]
