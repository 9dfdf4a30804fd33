# Objects as the API server sends them, with the fields that the other seeds lack.
kind: Pod
metadata:
  name: web-1
  uid: u
  generation: 1
  creationTimestamp: "2026-01-31T12:00:00Z"
  deletionTimestamp: "2026-01-31T12:10:00Z"
  ownerReferences: [{kind: Deployment, name: web, controller: true}]
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "5"
    tidepack.dev/deletion-cost: "4"
    tidepack.dev/restart-price: "0.05"
    tidepack.dev/detached: '{"format": 1, "replicaSet": "web-a", "replicaSetUid": "u", "ready": 1, "since": 1}'
    karpenter.sh/do-not-disrupt: 30m
spec:
  nodeName: n1
  priority: 5
  terminationGracePeriodSeconds: 30
  overhead: {cpu: 10m}
  resources: {requests: {cpu: 2}}
  containers: [{name: a, resources: {requests: {cpu: 1, memory: 1Gi}}}, {name: b}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: a, operator: Gt, values: ["1"]}]}}
status:
  phase: Running
  startTime: "2026-01-31T12:00:01Z"
  conditions: [{type: PodScheduled, status: "True", lastTransitionTime: "2026-01-31T12:00:00Z"}]
  containerStatuses: [{name: a, allocatedResources: {cpu: 2}, resources: {requests: {cpu: 1}}}]
---
kind: Deployment
metadata: {name: web, annotations: {tidepack.dev/surge: "true"}}
spec: {replicas: 3, strategy: {rollingUpdate: {maxSurge: 25%}}}
---
kind: StatefulSet
metadata: {name: db, generation: 2}
spec:
  ordinals: {start: 1}
  updateStrategy: {rollingUpdate: {partition: 1}}
  template: {spec: {containers: [{name: a}]}}
status: {observedGeneration: 2, updateRevision: a}
---
kind: DaemonSet
metadata: {name: logs, annotations: {deprecated.daemonset.template.generation: "2"}}
spec: {template: {spec: {hostNetwork: true, containers: [{name: a, ports: [{containerPort: 80}]}]}}}
---
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 10%, selector: {matchExpressions: [{key: a, operator: In, values: [b]}]}}
status: {disruptionsAllowed: 1, currentHealthy: 3, desiredHealthy: 2}
---
kind: CSINode
spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 25}}]}
---
kind: PersistentVolume
spec:
  capacity: {storage: 1Gi}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In, values: [b]}]}]}}
---
kind: CSIStorageCapacity
capacity: 1Ti
maximumVolumeSize: 1Gi
nodeTopology: {matchLabels: {a: b}}
---
kind: EC2NodeClass
metadata: {name: pinned}
spec:
  role: node
  amiSelectorTerms: [{alias: bottlerocket@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
  hugepages: {2Mi: 4Mi}
  kubelet:
    maxPods: 20
    cpuManagerPolicy: static
    reservedSystemCPUs: "0-1"
    kubeReserved: {cpu: 100m, pid: 1000}
    evictionHard: {memory.available: 5%, nodefs.available: 1Gi}
    evictionSoft: {memory.available: 500Mi}
    evictionSoftGracePeriod: {memory.available: 1m}
status: {observedCapacity: {m5.large: {memory: 8000000000, time: 1}}}
