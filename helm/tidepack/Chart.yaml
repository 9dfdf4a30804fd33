apiVersion: v2
name: tidepack
description: A Kubernetes node autoscaler for AWS that packs pods by price
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
