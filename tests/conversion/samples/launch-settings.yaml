apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: training}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: training}
      requirements:
        - {key: karpenter.k8s.aws/instance-tenancy, operator: In, values: [dedicated]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: training}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
  placementGroupSelector: {name: close}
  networkInterfaces:
    - {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}
    - {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}
  ipPrefixCount: 1
  connectionTracking: {tcpEstablishedTimeout: 300}
  cpuOptions: {nestedVirtualization: enabled}
  context: reserved-1
  blockDeviceMappings:
    - deviceName: /dev/xvdb
      ebs: {snapshotID: snap-1, volumeInitializationRate: 300}
  kubelet:
    serializeImagePulls: false
    maxParallelImagePulls: 5
    imageMaximumGCAge: 24h
    memoryThrottlingFactor: 0.8
    featureGates: {MemoryQoS: true}
  userData: |
    #!/bin/sh
    sysctl -w vm.nr_hugepages=5128
