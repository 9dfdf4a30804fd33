{{- /* Users ask tidepack by creating a Query, and a launch worker answers in its status. See docs/laptop.md. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidepack.globalName" . }}-reader
  labels: {{- include "tidepack.labels" . | nindent 4 }}
rules:
  - {apiGroups: [tidepack.dev], resources: [queries], verbs: [create, get, delete]}
  - {apiGroups: [tidepack.dev], resources: [nodepools, ec2nodeclasses, nodeclaims], verbs: [get, list, watch]}
  - {apiGroups: [tidepack.dev], resources: [commitments, nodeoverlays, capacitybuffers], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tidepack.globalName" . }}-queries-launch
  labels: {{- include "tidepack.labels" . | nindent 4 }}
rules:
  - {apiGroups: [tidepack.dev], resources: [queries], verbs: [list, watch, delete]}
  - {apiGroups: [tidepack.dev], resources: [queries/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tidepack.globalName" . }}-queries-launch
  labels: {{- include "tidepack.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "tidepack.globalName" . }}-queries-launch}
subjects: [{kind: ServiceAccount, name: {{ include "tidepack.serviceAccount" (list . "launch") }}, namespace: {{ .Release.Namespace | quote }}}]
