# A pool to start from. Replace CLUSTER with your cluster's name.
apiVersion: tidepack.dev/v1
kind: NodePool
metadata:
  name: general
spec:
  template:
    spec:
      nodeClassRef: {group: tidepack.dev, kind: EC2NodeClass, name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
  limits:
    cpu: "1000"
  disruption:
    consolidateAfter: 1m
    budgets:
      - nodes: 10%
---
apiVersion: tidepack.dev/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: tidepack-node-CLUSTER
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: CLUSTER}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: CLUSTER}
