apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: shop
spec:
  template:
    metadata:
      labels:
        team: shop
    spec:
      nodeClassRef:
        group: eks.amazonaws.com
        kind: NodeClass
        name: private
      requirements:
        - key: eks.amazonaws.com/instance-category
          operator: In
          values: [c, m]
        - key: eks.amazonaws.com/instance-generation
          operator: Gt
          values: ["4"]
        - key: eks.amazonaws.com/compute-type
          operator: In
          values: [auto]
        - key: karpenter.sh/capacity-type
          operator: In
          values: [on-demand]
  limits:
    cpu: 200
---
apiVersion: eks.amazonaws.com/v1
kind: NodeClass
metadata:
  name: private
spec:
  role: shop-auto-nodes
  subnetSelectorTerms:
    - tags:
        tier: private
  securityGroupSelectorTerms:
    - id: sg-0a1b2c3d
  snatPolicy: Random
  networkPolicy: DefaultAllow
  ephemeralStorage:
    size: 120Gi
    iops: 4000
  advancedNetworking:
    associatePublicIPAddress: false
  tags:
    owner: shop
