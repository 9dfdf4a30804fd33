{{- /* Only the watcher and the launch workers talk to the API server. The other roles get no token. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidepack.globalName" . }}-watcher
  labels: {{- include "tidepack.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [replicationcontrollers, podtemplates], verbs: [list, watch]}
  - {apiGroups: [tidepack.dev, autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
  - {apiGroups: [tidepack.dev], resources: [commitments], verbs: [list, watch]}
  - {apiGroups: [tidepack.dev, karpenter.sh], resources: [nodeoverlays], verbs: [list, watch]}
  - {apiGroups: [tidepack.dev], resources: [nodepools, ec2nodeclasses, nodeclaims], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidepack.globalName" . }}-launch
  labels: {{- include "tidepack.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [karpenter-leader-election], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  {{- if .Values.settings.deletionCosts }}
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
  {{- else if dig "surge" true .Values.settings }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [tidepack.dev], resources: [nodepools], verbs: [get, list]}
  - {apiGroups: [tidepack.dev, autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
  - {apiGroups: [tidepack.dev], resources: [ec2nodeclasses], verbs: [list]}
  - {apiGroups: [tidepack.dev], resources: [commitments/status], verbs: [patch]}
  - {apiGroups: [tidepack.dev, karpenter.sh], resources: [nodeoverlays/status], verbs: [patch]}
  - {apiGroups: [tidepack.dev], resources: [nodeclaims], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [tidepack.dev], resources: [nodepools/status, ec2nodeclasses/status, nodeclaims/status], verbs: [patch]}
{{- range $role := list "watcher" "launch" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tidepack.globalName" $ }}-{{ $role }}
  labels: {{- include "tidepack.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "tidepack.globalName" $ }}-{{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ include "tidepack.serviceAccount" (list $ $role) }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tidepack.metadata" (list . "watcher") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [tidepack-brakes], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tidepack-watcher], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tidepack.metadata" (list . "watcher") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "tidepack.name" . }}-watcher}
subjects: [{kind: ServiceAccount, name: {{ include "tidepack.serviceAccount" (list . "watcher") }}, namespace: {{ .Release.Namespace | quote }}}]
