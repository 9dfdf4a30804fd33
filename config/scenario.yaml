# tidepack simulate -f config/scenario.yaml --html run.html
description: A shop's lunch hour, with a rollout and a batch job.
seconds: 3600
warmUpSeconds: 120
timings: {bootSeconds: 45, shutdownSeconds: 30, podStartSeconds: 10, podStopSeconds: 5}
objects:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 6
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          containers: [{name: web, resources: {requests: {cpu: 700m, memory: 1Gi}}}]
          topologySpreadConstraints:
            - topologyKey: topology.kubernetes.io/zone
              maxSkew: 1
              whenUnsatisfiable: DoNotSchedule
              labelSelector: {matchLabels: {app: web}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 25%, selector: {matchLabels: {app: web}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: search}
    spec:
      replicas: 2
      selector: {matchLabels: {app: search}}
      template:
        metadata: {labels: {app: search}}
        spec:
          containers: [{name: search, resources: {requests: {cpu: 1500m, memory: 5Gi}}}]
events:
  - {at: 300, scale: web, replicas: 18}
  - {at: 540, scale: search, replicas: 8}
  - {at: 600, scale: web, replicas: 40}
  - {at: 1100, restart: search}
  - at: 1300
    seconds: 240
    run:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: report}
      spec:
        parallelism: 4
        completions: 8
        template:
          metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}
          spec:
            restartPolicy: Never
            containers: [{name: report, resources: {requests: {cpu: 3, memory: 6Gi}}}]
  - {at: 1900, scale: web, replicas: 20}
  - {at: 2300, scale: search, replicas: 2}
  - {at: 2500, scale: web, replicas: 6}
