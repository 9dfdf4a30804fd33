apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata:
  name: batch
spec:
  template:
    spec:
      nodeClassRef:
        apiVersion: karpenter.k8s.aws/v1beta1
        kind: EC2NodeClass
        name: workers
      requirements:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [m5.xlarge]
        - key: karpenter.sh/capacity-type
          operator: In
          values: [on-demand]
      kubelet:
        maxPods: 4
        systemReserved:
          memory: 200Mi
  disruption:
    consolidationPolicy: WhenUnderutilized
    expireAfter: 96h
---
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata:
  name: workers
spec:
  amiFamily: Bottlerocket
  role: shop-nodes
  subnetSelectorTerms:
    - tags:
        tier: private
  securityGroupSelectorTerms:
    - name: shop-nodes
