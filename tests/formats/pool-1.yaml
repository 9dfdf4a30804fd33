apiVersion: tidepack.dev/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    metadata: {labels: {team: web}, annotations: {owner: web}}
    spec:
      nodeClassRef: {name: default}
      taints: [{key: team, value: web, effect: NoSchedule}]
      startupTaints: [{key: example.com/starting, effect: NoSchedule}]
      terminationGracePeriod: 10m
---
apiVersion: tidepack.dev/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {cluster: mine}}]
  securityGroupSelectorTerms: [{name: nodes}]
  kubelet: {maxPods: 58, kubeReserved: {cpu: 100m}}
  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 50Gi}}]
  tags: {team: web}
  userData: echo hello
