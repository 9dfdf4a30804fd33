# All that `tidepack migrate` needs. Whoever has it can have tidepack drain any node, so bind it as you would that right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidepack-migrate
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [tidepack.dev], resources: [nodepools], verbs: [get, list, patch]}
  - {apiGroups: [tidepack.dev], resources: [nodepools/status], verbs: [patch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, patch]}
