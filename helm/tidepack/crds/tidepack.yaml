# Written by `tidepack crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: NodePool
    plural: nodepools
    shortNames:
    - tpool
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
    additionalPrinterColumns:
    - name: Class
      type: string
      jsonPath: .spec.template.spec.nodeClassRef.name
    - name: Nodes
      type: string
      jsonPath: .status.resources.nodes
    - name: Replicas
      type: string
      jsonPath: .spec.replicas
    - name: CPU
      type: string
      jsonPath: .status.resources.cpu
    - name: $/h
      type: string
      jsonPath: .status.resources.hourlyCost
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Why not
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              template:
                type: object
                properties:
                  spec:
                    type: object
                    properties:
                      nodeClassRef:
                        type: object
                        properties:
                          name:
                            type: string
                          group:
                            type: string
                            enum:
                            - karpenter.k8s.aws
                            - tidepack.dev
                          kind:
                            type: string
                            enum:
                            - EC2NodeClass
                        required:
                        - name
                      requirements:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                              enum:
                              - DoesNotExist
                              - Exists
                              - Gt
                              - Gte
                              - In
                              - Lt
                              - Lte
                              - NotIn
                            values:
                              type: array
                              items:
                                type: string
                            minValues:
                              type: integer
                              minimum: 1
                              maximum: 50
                          required:
                          - key
                          - operator
                        maxItems: 100
                      taints:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            effect:
                              type: string
                              enum:
                              - NoExecute
                              - NoSchedule
                              - PreferNoSchedule
                            value:
                              type: string
                          required:
                          - key
                          - effect
                      startupTaints:
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            effect:
                              type: string
                              enum:
                              - NoExecute
                              - NoSchedule
                              - PreferNoSchedule
                            value:
                              type: string
                          required:
                          - key
                          - effect
                      expireAfter:
                        type: string
                        pattern: ^(([0-9]+(\.[0-9]+)?(h|m|s|ms))+|0|Never)$
                      terminationGracePeriod:
                        type: string
                        pattern: ^(([0-9]+(\.[0-9]+)?(h|m|s|ms))+|0|Never)$
                    required:
                    - nodeClassRef
                  metadata:
                    type: object
                    properties:
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        type: object
                        additionalProperties:
                          type: string
                required:
                - spec
              replicas:
                type: integer
                minimum: 0
                maximum: 5000
              weight:
                type: integer
                minimum: 0
                maximum: 100
              limits:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
              disruption:
                type: object
                properties:
                  consolidationPolicy:
                    type: string
                    enum:
                    - Balanced
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                  consolidateAfter:
                    type: string
                    pattern: ^(([0-9]+(\.[0-9]+)?(h|m|s|ms))+|0|Never)$
                  budgets:
                    type: array
                    items:
                      type: object
                      properties:
                        nodes:
                          x-kubernetes-int-or-string: true
                          pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                        reasons:
                          type: array
                          items:
                            type: string
                            enum:
                            - Drifted
                            - Empty
                            - Underutilized
                        schedule:
                          type: string
                        duration:
                          type: string
                          pattern: ^(([0-9]+(\.[0-9]+)?(h|m|s|ms))+|0|Never)$
                      required:
                      - nodes
                      x-kubernetes-validations:
                      - rule: has(self.schedule) == has(self.duration)
                        message: schedule and duration go together
                    maxItems: 50
            required:
            - template
            x-kubernetes-validations:
            - rule: has(self.replicas) == has(oldSelf.replicas)
              message: replicas cannot be added to a pool or removed from it; make a new pool
            - rule: '!has(self.replicas) || !has(self.weight)'
              message: a pool with replicas has no weight
            - rule: '!has(self.replicas) || !has(self.limits) || size(self.limits) == (''nodes'' in self.limits ? 1 : 0)'
              message: a pool with replicas can limit only nodes
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              resources:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              migration:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodes:
                type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: EC2NodeClass
    plural: ec2nodeclasses
    shortNames:
    - tclass
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Profile
      type: string
      jsonPath: .status.instanceProfile
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Why not
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              amiSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                    name:
                      type: string
                    alias:
                      type: string
                      pattern: ^(al2023|bottlerocket)@(latest|v[0-9.]+)$
                    owner:
                      type: string
                    ssmParameter:
                      type: string
                minItems: 1
                maxItems: 30
              subnetSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                minItems: 1
                maxItems: 30
              securityGroupSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                    name:
                      type: string
                minItems: 1
                maxItems: 30
              amiFamily:
                type: string
                enum:
                - AL2023
                - Bottlerocket
                - Custom
              role:
                type: string
              instanceProfile:
                type: string
              userData:
                type: string
              tags:
                type: object
                additionalProperties:
                  type: string
              kubelet:
                type: object
                properties:
                  serializeImagePulls:
                    type: boolean
                  maxParallelImagePulls:
                    type: integer
                    minimum: 1
                    maximum: 2147483647
                  registryPullQPS:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  registryBurst:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  imageMinimumGCAge:
                    type: string
                  imageMaximumGCAge:
                    type: string
                  imagePullCredentialsVerificationPolicy:
                    type: string
                    enum:
                    - AlwaysVerify
                    - NeverVerify
                    - NeverVerifyAllowlistedImages
                    - NeverVerifyPreloadedImages
                  preloadedImagesVerificationAllowlist:
                    type: array
                    items:
                      type: string
                  containerLogMaxSize:
                    type: string
                  containerLogMaxFiles:
                    type: integer
                    minimum: 2
                    maximum: 2147483647
                  containerLogMaxWorkers:
                    type: integer
                    minimum: 1
                    maximum: 2147483647
                  containerLogMonitorInterval:
                    type: string
                  podLogsDir:
                    type: string
                  containerRuntimeEndpoint:
                    type: string
                  imageServiceEndpoint:
                    type: string
                  runtimeRequestTimeout:
                    type: string
                  crashLoopBackOff:
                    type: object
                    properties:
                      maxContainerRestartPeriod:
                        type: string
                  podPidsLimit:
                    type: integer
                    minimum: -1
                    maximum: 9223372036854775807
                  maxOpenFiles:
                    type: integer
                    minimum: 0
                    maximum: 9223372036854775807
                  allowedUnsafeSysctls:
                    type: array
                    items:
                      type: string
                  seccompDefault:
                    type: boolean
                  userNamespaces:
                    type: object
                    properties:
                      idsPerPod:
                        type: integer
                        minimum: 65536
                        maximum: 4294901760
                  cpuCFSQuotaPeriod:
                    type: string
                  cpuManagerReconcilePeriod:
                    type: string
                  topologyManagerPolicy:
                    type: string
                    enum:
                    - best-effort
                    - none
                    - restricted
                    - single-numa-node
                  topologyManagerScope:
                    type: string
                    enum:
                    - container
                    - pod
                  topologyManagerPolicyOptions:
                    type: object
                    additionalProperties:
                      type: string
                  memoryManagerPolicy:
                    type: string
                    enum:
                    - None
                    - Static
                  memoryThrottlingFactor:
                    type: number
                  memorySwap:
                    type: object
                    properties:
                      swapBehavior:
                        type: string
                        enum:
                        - LimitedSwap
                        - NoSwap
                  failSwapOn:
                    type: boolean
                  singleProcessOOMKill:
                    type: boolean
                  oomScoreAdj:
                    type: integer
                    minimum: -1000
                    maximum: 1000
                  kernelMemcgNotification:
                    type: boolean
                  qosReserved:
                    type: object
                    additionalProperties:
                      type: string
                  cgroupDriver:
                    type: string
                    enum:
                    - cgroupfs
                    - systemd
                  cgroupRoot:
                    type: string
                  cgroupsPerQOS:
                    type: boolean
                  failCgroupV1:
                    type: boolean
                  kubeletCgroups:
                    type: string
                  systemCgroups:
                    type: string
                  kubeReservedCgroup:
                    type: string
                  systemReservedCgroup:
                    type: string
                  enforceNodeAllocatable:
                    type: array
                    items:
                      type: string
                  protectKernelDefaults:
                    type: boolean
                  evictionMinimumReclaim:
                    type: object
                    additionalProperties:
                      type: string
                  evictionPressureTransitionPeriod:
                    type: string
                  mergeDefaultEvictionSettings:
                    type: boolean
                  shutdownGracePeriod:
                    type: string
                  shutdownGracePeriodCriticalPods:
                    type: string
                  shutdownGracePeriodByPodPriority:
                    type: array
                    items:
                      type: object
                      properties:
                        priority:
                          type: integer
                        shutdownGracePeriodSeconds:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                      required:
                      - priority
                      - shutdownGracePeriodSeconds
                  kubeAPIQPS:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  kubeAPIBurst:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  eventRecordQPS:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  eventBurst:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  contentType:
                    type: string
                  nodeStatusUpdateFrequency:
                    type: string
                  nodeStatusReportFrequency:
                    type: string
                  nodeStatusMaxImages:
                    type: integer
                    minimum: -1
                    maximum: 2147483647
                  nodeLeaseDurationSeconds:
                    type: integer
                    minimum: 1
                    maximum: 2147483647
                  configMapAndSecretChangeDetectionStrategy:
                    type: string
                    enum:
                    - Cache
                    - Get
                    - Watch
                  syncFrequency:
                    type: string
                  fileCheckFrequency:
                    type: string
                  httpCheckFrequency:
                    type: string
                  enableControllerAttachDetach:
                    type: boolean
                  volumePluginDir:
                    type: string
                  volumeStatsAggPeriod:
                    type: string
                  clusterDomain:
                    type: string
                  resolvConf:
                    type: string
                  hairpinMode:
                    type: string
                    enum:
                    - hairpin-veth
                    - none
                    - promiscuous-bridge
                  makeIPTablesUtilChains:
                    type: boolean
                  enableServer:
                    type: boolean
                  address:
                    type: string
                  port:
                    type: integer
                    minimum: 0
                    maximum: 65535
                  readOnlyPort:
                    type: integer
                    minimum: 0
                    maximum: 65535
                  healthzBindAddress:
                    type: string
                  healthzPort:
                    type: integer
                    minimum: 0
                    maximum: 65535
                  streamingConnectionIdleTimeout:
                    type: string
                  authentication:
                    type: object
                    properties:
                      anonymous:
                        type: object
                        properties:
                          enabled:
                            type: boolean
                      webhook:
                        type: object
                        properties:
                          enabled:
                            type: boolean
                          cacheTTL:
                            type: string
                      x509:
                        type: object
                        properties:
                          clientCAFile:
                            type: string
                  authorization:
                    type: object
                    properties:
                      mode:
                        type: string
                        enum:
                        - AlwaysAllow
                        - Webhook
                      webhook:
                        type: object
                        properties:
                          cacheAuthorizedTTL:
                            type: string
                          cacheUnauthorizedTTL:
                            type: string
                  tlsCertFile:
                    type: string
                  tlsPrivateKeyFile:
                    type: string
                  tlsCipherSuites:
                    type: array
                    items:
                      type: string
                  tlsMinVersion:
                    type: string
                  rotateCertificates:
                    type: boolean
                  serverTLSBootstrap:
                    type: boolean
                  enableDebuggingHandlers:
                    type: boolean
                  enableContentionProfiling:
                    type: boolean
                  enableProfilingHandler:
                    type: boolean
                  enableDebugFlagsHandler:
                    type: boolean
                  enableSystemLogHandler:
                    type: boolean
                  enableSystemLogQuery:
                    type: boolean
                  showHiddenMetricsForVersion:
                    type: string
                  logging:
                    type: object
                    properties:
                      format:
                        type: string
                        enum:
                        - json
                        - text
                      flushFrequency:
                        type: string
                      verbosity:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                  tracing:
                    type: object
                    properties:
                      endpoint:
                        type: string
                      samplingRatePerMillion:
                        type: integer
                        minimum: 0
                        maximum: 1000000
                  featureGates:
                    type: object
                    additionalProperties:
                      type: boolean
                  maxPods:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  podsPerCore:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  kubeReserved:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  systemReserved:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  evictionHard:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  evictionSoft:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  evictionSoftGracePeriod:
                    type: object
                    additionalProperties:
                      type: string
                  evictionMaxPodGracePeriod:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                  clusterDNS:
                    type: array
                    items:
                      type: string
                  cpuCFSQuota:
                    type: boolean
                  imageGCHighThresholdPercent:
                    type: integer
                    minimum: 0
                    maximum: 100
                  imageGCLowThresholdPercent:
                    type: integer
                    minimum: 0
                    maximum: 100
                  cpuManagerPolicy:
                    type: string
                    enum:
                    - none
                    - static
                  cpuManagerPolicyOptions:
                    type: object
                    additionalProperties:
                      type: string
                  reservedSystemCPUs:
                    x-kubernetes-int-or-string: true
              blockDeviceMappings:
                type: array
                items:
                  type: object
                  properties:
                    deviceName:
                      type: string
                    ebs:
                      type: object
                      properties:
                        volumeSize:
                          x-kubernetes-int-or-string: true
                        volumeType:
                          type: string
                          enum:
                          - gp2
                          - gp3
                          - io1
                          - io2
                          - sc1
                          - st1
                          - standard
                        iops:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                        throughput:
                          type: integer
                          minimum: 0
                          maximum: 2147483647
                        encrypted:
                          type: boolean
                        deleteOnTermination:
                          type: boolean
                        kmsKeyID:
                          type: string
                        snapshotID:
                          type: string
                        volumeInitializationRate:
                          type: integer
                          minimum: 100
                          maximum: 300
                    rootVolume:
                      type: boolean
                  required:
                  - deviceName
              instanceStorePolicy:
                type: string
                enum:
                - RAID0
              metadataOptions:
                type: object
                properties:
                  httpEndpoint:
                    type: string
                    enum:
                    - disabled
                    - enabled
                  httpProtocolIPv6:
                    type: string
                    enum:
                    - disabled
                    - enabled
                  httpPutResponseHopLimit:
                    type: integer
                    minimum: 1
                    maximum: 64
                  httpTokens:
                    type: string
                    enum:
                    - optional
                    - required
              detailedMonitoring:
                type: boolean
              associatePublicIPAddress:
                type: boolean
              ipPrefixCount:
                type: integer
                minimum: 0
                maximum: 2147483647
              networkInterfaces:
                type: array
                items:
                  type: object
                  properties:
                    networkCardIndex:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    deviceIndex:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    interfaceType:
                      type: string
                      enum:
                      - efa
                      - efa-only
                      - interface
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                maxItems: 150
              connectionTracking:
                type: object
                properties:
                  tcpEstablishedTimeout:
                    type: integer
                    minimum: 60
                    maximum: 432000
                  udpStreamTimeout:
                    type: integer
                    minimum: 60
                    maximum: 180
                  udpTimeout:
                    type: integer
                    minimum: 30
                    maximum: 60
              cpuOptions:
                type: object
                properties:
                  nestedVirtualization:
                    type: string
                    enum:
                    - disabled
                    - enabled
              placementGroupSelector:
                type: object
                properties:
                  name:
                    type: string
                  id:
                    type: string
                    pattern: ^pg-[0-9a-z]+$
                x-kubernetes-validations:
                - rule: has(self.name) != has(self.id)
                  message: set exactly one of name and id
              capacityReservationSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                      pattern: ^cr-[0-9a-z]{1,60}$
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                      maxProperties: 20
                    ownerID:
                      type: string
                      pattern: ^[0-9]{12}$
                    instanceMatchCriteria:
                      type: string
                      enum:
                      - open
                      - targeted
                  x-kubernetes-validations:
                  - rule: 'has(self.id) ? !(has(self.tags) || has(self.ownerID) || has(self.instanceMatchCriteria)) : has(self.tags)
                      || has(self.instanceMatchCriteria)'
                    message: set id alone, or else tags or instanceMatchCriteria
                maxItems: 30
              context:
                type: string
              hugepages:
                type: object
                additionalProperties:
                  type: string
            required:
            - amiSelectorTerms
            - subnetSelectorTerms
            - securityGroupSelectorTerms
            x-kubernetes-validations:
            - rule: has(self.role) != has(self.instanceProfile)
              message: set exactly one of role and instanceProfile
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              subnets:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              securityGroups:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              amis:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              capacityReservations:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              instanceProfile:
                type: string
              observedCapacity:
                type: object
                x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: NodeClaim
    plural: nodeclaims
    shortNames:
    - tclaim
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Type
      type: string
      jsonPath: .status.instanceType
    - name: Capacity
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/capacity-type
    - name: Zone
      type: string
      jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: $/h
      type: string
      jsonPath: .status.hourlyPrice
    - name: Leaving
      type: string
      jsonPath: .status.removalReason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              format:
                type: integer
              nodeClassRef:
                type: object
                properties:
                  group:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - group
                - kind
                - name
              requirements:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    operator:
                      type: string
                    values:
                      type: array
                      items:
                        type: string
                  required:
                  - key
                  - operator
                  - values
              resources:
                type: object
                properties:
                  requests:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
              attempt:
                type: object
                properties:
                  token:
                    type: string
                  claims:
                    type: array
                    items:
                      type: string
                  epoch:
                    type: string
                  request:
                    type: string
                required:
                - token
                - claims
              expected:
                type: object
                properties:
                  hourlyPrice:
                    type: number
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                  capacity:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                  allocatable:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                required:
                - hourlyPrice
                - labels
                - capacity
                - allocatable
              plannedAt:
                type: string
              unsettledLabels:
                type: array
                items:
                  type: string
              nodeAnnotations:
                type: object
                additionalProperties:
                  type: string
              taints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    effect:
                      type: string
                    value:
                      type: string
                    timeAdded:
                      type: string
                  required:
                  - key
                  - effect
              startupTaints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    effect:
                      type: string
                    value:
                      type: string
                    timeAdded:
                      type: string
                  required:
                  - key
                  - effect
              expireAfter:
                type: string
              terminationGracePeriod:
                type: string
              pods:
                type: array
                items:
                  type: string
              reason:
                type: string
              batch:
                type: string
              move:
                type: string
              nodePoolHash:
                type: string
              nodeClassHash:
                type: string
            required:
            - format
            - nodeClassRef
            - requirements
            - resources
            - attempt
            - expected
            - plannedAt
            x-kubernetes-validations:
            - rule: self.attempt == oldSelf.attempt
              message: a claim's attempt cannot change
          status:
            type: object
            properties:
              phase:
                type: string
              instanceID:
                type: string
              instanceType:
                type: string
              providerID:
                type: string
              imageID:
                type: string
              subnetID:
                type: string
              securityGroups:
                type: array
                items:
                  type: string
              nodeName:
                type: string
              hourlyPrice:
                type: number
              labels:
                type: object
                additionalProperties:
                  type: string
              capacity:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              allocatable:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    lastTransitionTime:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
              removalReason:
                type: string
              drainDeadline:
                type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.tidepack.dev
spec:
  group: tidepack.dev
  scope: Namespaced
  names:
    kind: CapacityBuffer
    plural: capacitybuffers
    shortNames:
    - tbuffer
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Chunks
      type: string
      jsonPath: .status.replicas
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Provisioning")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Provisioning")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              provisioningStrategy:
                type: string
              podTemplateRef:
                type: object
                properties:
                  name:
                    type: string
                required:
                - name
              scalableRef:
                type: object
                properties:
                  kind:
                    type: string
                  name:
                    type: string
                  apiGroup:
                    type: string
                required:
                - kind
                - name
              replicas:
                type: integer
                minimum: 0
              percentage:
                type: integer
                minimum: 0
              limits:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
            x-kubernetes-validations:
            - rule: has(self.podTemplateRef) != has(self.scalableRef)
              message: set one of podTemplateRef and scalableRef
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              replicas:
                type: integer
              provisioningStrategy:
                type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queries.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: Query
    plural: queries
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              command:
                type: string
                maxLength: 253
              arguments:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              installation:
                type: string
                maxLength: 253
            required:
            - command
          status:
            type: object
            properties:
              worker:
                type: string
                maxLength: 253
              answer:
                type: string
                format: byte
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commitments.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: Commitment
    plural: commitments
    shortNames:
    - tcommitment
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: $/h
      type: string
      jsonPath: .status.hourlyCost
    - name: Unused
      type: string
      jsonPath: .status.unusedHourlyCost
    - name: End
      type: string
      jsonPath: .spec.end
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Why not
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              reservedInstances:
                type: object
                properties:
                  instanceType:
                    type: string
                  count:
                    type: number
                  hourlyPrice:
                    type: number
                  zone:
                    type: string
                  sizeFlexible:
                    type: boolean
                required:
                - instanceType
                - count
                - hourlyPrice
              savingsPlan:
                type: object
                properties:
                  hourlyCommitment:
                    type: number
                  instanceFamily:
                    type: string
                  discount:
                    type: string
                    pattern: ^[0-9]{1,2}(\.[0-9]+)?%$
                  rates:
                    type: object
                    additionalProperties:
                      type: number
                required:
                - hourlyCommitment
              end:
                type: string
            x-kubernetes-validations:
            - rule: has(self.reservedInstances) != has(self.savingsPlan)
              message: set exactly one of reservedInstances and savingsPlan
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              hourlyCost:
                type: number
              unusedHourlyCost:
                type: number
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.tidepack.dev
spec:
  group: tidepack.dev
  scope: Cluster
  names:
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - toverlay
    categories:
    - tidepack
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Weight
      type: string
      jsonPath: .spec.weight
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Why not
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              requirements:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    operator:
                      type: string
                      enum:
                      - DoesNotExist
                      - Exists
                      - Gt
                      - Gte
                      - In
                      - Lt
                      - Lte
                      - NotIn
                    values:
                      type: array
                      items:
                        type: string
                  required:
                  - key
                  - operator
                maxItems: 100
              price:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?$
              priceAdjustment:
                type: string
                pattern: ^[+-][0-9]*\.?[0-9]+%?$
              capacity:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              weight:
                type: integer
                minimum: 0
                maximum: 10000
            x-kubernetes-validations:
            - rule: '!has(self.price) || !has(self.priceAdjustment)'
              message: set price or priceAdjustment, not both
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
