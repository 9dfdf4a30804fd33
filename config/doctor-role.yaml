# What `tidepack doctor --launch` needs besides the chart's reader role. Whoever has it can launch and remove nodes, and
# create pods in any namespace, so bind it as you would an administrator's role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidepack-doctor
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [tidepack.dev], resources: [nodepools], verbs: [create, patch, delete]}
  - {apiGroups: [tidepack.dev], resources: [nodeclaims], verbs: [delete]}
