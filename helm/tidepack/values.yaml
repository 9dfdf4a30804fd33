image:
  # Build the Dockerfile and push it to a registry of your own; docs/install.md shows how.
  repository: tidepack
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:..., which pins the image whatever its tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any setting of docs/configuration.md, except passwords. clusterName is required.
settings:
  clusterName: ""
  listenAddress: 0.0.0.0
  metricsPort: 8080
  flowerPort: 5555
  surge: false  # true honours the annotation tidepack.dev/surge, and lets launch workers patch pods

# The text of a price file, with the columns name, on_demand_price and spot_price.
prices: ""

# small runs one controller, and split a Deployment for each role. Unset, it is small, unless the installation is
# split already or the values of watcher, beat, workers or autoscaling have been changed. See docs/sizing.md.
profile: ""

# The small profile. docs/sizing.md gives the memory for each size of cluster.
controller:
  replicas: 1
  resources: {requests: {cpu: 200m, memory: 320Mi}, limits: {memory: 2Gi}}

# The split profile. Each worker holds a copy of the mirror.
watcher:
  replicas: 2
  resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 1Gi}}
beat:
  resources: {requests: {cpu: 20m, memory: 128Mi}, limits: {memory: 256Mi}}
workers:
  control:
    replicas: 2
    resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 1Gi}}
  pack:
    replicas: 2
    resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}
  launch:
    replicas: 2
    resources: {requests: {cpu: 200m, memory: 512Mi}, limits: {memory: 1Gi}}
    serviceAccountAnnotations: {}  # the older name of serviceAccount.annotations
  disrupt:
    replicas: 1
    resources: {requests: {cpu: 200m, memory: 512Mi}, limits: {memory: 2Gi}}

# How pack workers scale: none (workers.pack.replicas), hpa (on CPU) or keda (on queue depth).
autoscaling:
  mode: none
  minReplicas: 1
  maxReplicas: 8
  cpuUtilization: 70
  keda:
    batchesPerWorker: 2
    namespace: keda
    # For an external Redis: the trigger's type, and its address, enableTLS or sentinelMaster.
    triggerType: redis
    triggerMetadata: {}

flower:
  enabled: true
  # A Secret with the key flower-password. Without one, a password is generated and kept across upgrades.
  existingSecret: ""
  resources: {requests: {cpu: 50m, memory: 192Mi}, limits: {memory: 512Mi}}

redis:
  # A Secret with the key redis-password and, for Sentinel, sentinel-password. The bundled Redis generates one.
  existingSecret: ""
  external:
    # Setting this turns the bundled Redis off: redis://, rediss://, sentinel:// or sentinels://, with no password.
    url: ""
    # A Secret with the key ca.crt, if the system's CAs do not do.
    caSecret: ""
  image: redis:7.4
  port: 6379
  maxmemory: 768mb
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1536Mi}}
  # A volume keeps the history, the bill, the confirmations and the metrics' totals, and it ties Redis to one zone.
  persistence:
    enabled: false
    keepExisting: true  # an installation that has a volume keeps it, even with enabled: false
    size: 4Gi
    storageClass: ""

# Helm never upgrades the CRDs in crds/, so a hook does.
upgradeCrds: true
# A hook removes soft taints and deletion costs after an uninstall, and the costs after deletionCosts is turned off.
cleanup:
  enabled: true
  instanceProfiles: true  # the uninstall also deletes those that tidepack made and no instance uses
  deadlineSeconds: 120  # after it the hook fails, and Helm goes on

priorityClass:
  create: true
  name: ""  # the release's full name
# tidepack must not run on nodes that it, or Karpenter, may remove.
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: karpenter.sh/nodepool, operator: DoesNotExist}
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# Its required node terms hold together with those of nodeAffinity. A podAntiAffinity replaces the spread over hosts.
affinity: {}
# One without a labelSelector counts the pods of its own role. DoNotSchedule would keep pods out while a zone is down.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
# How long a pod stays on a node that has stopped answering. Kubernetes' own default is 300.
nodeFailureSeconds: 30
# Default uses the node's resolver and so needs no CoreDNS, but it cannot find the bundled Redis.
dnsPolicy: ClusterFirst
dnsConfig: {}
podAnnotations: {}
podLabels: {}
# These three apply to tidepack's roles, and not to Redis or the hooks.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# The account of the controller or the launch workers, which has the AWS role. The chart makes one for each other role.
serviceAccount:
  create: true
  name: ""  # the release's full name and -launch
  annotations: {}  # for IRSA: {eks.amazonaws.com/role-arn: ...}

networkPolicy:
  enabled: true
  # Peers that may scrape the metrics, and that may reach Flower. A port-forward needs neither.
  metricsFrom: [{namespaceSelector: {}}]
  flowerFrom: []

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false  # as a ConfigMap for Grafana's sidecar
  labels: {}
