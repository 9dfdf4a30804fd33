apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: shop
  region: us-east-1
managedNodeGroups:
  - name: Web_Servers
    instanceTypes: [m5.large, m5.2xlarge]
    privateNetworking: true
    minSize: 0
    maxSize: 12
    volumeSize: 50
    volumeEncrypted: true
    labels:
      team: shop
    updateConfig:
      maxUnavailable: 2
    preBootstrapCommands:
      - sysctl -w vm.max_map_count=262144
nodeGroups:
  - name: jobs
    amiFamily: Bottlerocket
    availabilityZones: [us-east-1a]
    desiredCapacity: 3
    instancesDistribution:
      instanceTypes: [c5.xlarge, c5.2xlarge]
      onDemandPercentageAboveBaseCapacity: 0
    taints:
      - key: jobs
        value: "true"
        effect: NoSchedule
    maxPodsPerNode: 40
    disablePodIMDS: true
    iam:
      instanceRoleARN: arn:aws:iam::111122223333:role/nodes/shop-jobs
