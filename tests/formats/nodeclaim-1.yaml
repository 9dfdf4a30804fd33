apiVersion: tidepack.dev/v1
kind: NodeClaim
metadata:
  name: general-x7k2m9qp
  labels: {karpenter.sh/nodepool: general, topology.kubernetes.io/zone: us-east-1a, karpenter.sh/capacity-type: on-demand}
  finalizers: [tidepack.dev/termination]
  ownerReferences:
  - {apiVersion: tidepack.dev/v1, kind: NodePool, name: general, uid: pool-uid}
spec:
  format: 1
  nodeClassRef: {group: tidepack.dev, kind: EC2NodeClass, name: default}
  requirements:
  - key: karpenter.sh/nodepool
    operator: In
    values: [general]
  - key: topology.kubernetes.io/zone
    operator: In
    values: [us-east-1a]
  - key: karpenter.sh/capacity-type
    operator: In
    values: [on-demand]
  - key: node.kubernetes.io/instance-type
    operator: In
    values: [m5.large, m6a.large]
  resources:
    requests: {cpu: 1500m}
  attempt:
    token: 0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f
    claims: [general-x7k2m9qp]
    epoch: a1b2c3d4e5f60718
    request: '{"Type":"instant"}'
  expected:
    hourlyPrice: 0.096
    labels: {kubernetes.io/arch: amd64}
    capacity: {cpu: '2', memory: 7Gi}
    allocatable: {cpu: 1930m, memory: 6Gi}
  plannedAt: '2026-01-01T00:00:00.000Z'
  unsettledLabels: [karpenter.k8s.aws/instance-family]
  nodeAnnotations: {team: web}
  taints:
  - {key: team, effect: NoSchedule, value: web}
  startupTaints:
  - {key: example.com/starting, effect: NoSchedule, value: web}
  expireAfter: 2592000s
  terminationGracePeriod: 600s
  pods: [pod-uid]
  reason: Batch 1 put 1 pod on it.
  batch: '1'
  move: '2'
  nodePoolHash: aa
  nodeClassHash: bb
status:
  phase: Ready
  instanceID: i-0123456789abcdef0
  instanceType: m5.large
  providerID: aws:///us-east-1a/i-0123456789abcdef0
  imageID: ami-1
  subnetID: subnet-1
  securityGroups: [sg-1]
  nodeName: node-1
  hourlyPrice: 0.096
  labels: {kubernetes.io/arch: amd64}
  capacity: {cpu: '2', memory: 7Gi}
  allocatable: {cpu: 1930m, memory: 6Gi}
  conditions:
  - {type: Launched, status: 'True', reason: Launched, lastTransitionTime: '2026-01-01T00:00:01.000Z'}
  - {type: Registered, status: 'True', reason: Registered, lastTransitionTime: '2026-01-01T00:00:30.000Z'}
  - {type: Initialized, status: 'True', reason: Initialized, lastTransitionTime: '2026-01-01T00:00:40.000Z'}
  - {type: Drained, status: 'True', reason: Drained, lastTransitionTime: '2026-01-01T00:56:40.000Z'}
  removalReason: 'Empty: move 2'
  drainDeadline: '2026-01-01T01:05:00Z'
