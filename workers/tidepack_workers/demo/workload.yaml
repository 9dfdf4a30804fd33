# The demo's own workload: 300 pods. `reports` prefers a type that the pool does not allow, so it is relaxed.
apiVersion: tidepack.dev/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
  disruption:
    budgets: [{nodes: 50%}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: kube-system}
spec:
  template:
    spec:
      containers: [{name: agent, resources: {requests: {cpu: 150m, memory: 256Mi}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 120
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, resources: {requests: {cpu: 500m, memory: 768Mi}}}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 70
  template:
    spec:
      containers: [{name: api, resources: {requests: {cpu: 1250m, memory: 2Gi}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: queue}
spec:
  replicas: 90
  template:
    spec:
      containers: [{name: queue, resources: {requests: {cpu: 200m, memory: 1Gi}}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  replicas: 8
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers: [{name: cache, resources: {requests: {cpu: "2", memory: 14Gi}}}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  replicas: 12
  template:
    spec:
      containers: [{name: reports, resources: {requests: {cpu: 750m, memory: 3Gi}}}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]
