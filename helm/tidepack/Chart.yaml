apiVersion: v2
name: tidepack
description: A Kubernetes node autoscaler for AWS that packs pods by price
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
