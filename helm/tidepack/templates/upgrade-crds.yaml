{{- if .Values.upgradeCrds }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $name := printf "%s-crds" (include "tidepack.globalName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tidepack.metadata" (list . "crds") | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, annotations: {{ toJson $hook }}}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodepools.tidepack.dev, ec2nodeclasses.tidepack.dev, nodeclaims.tidepack.dev, queries.tidepack.dev, capacitybuffers.tidepack.dev]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [commitments.tidepack.dev, nodeoverlays.tidepack.dev]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, annotations: {{ toJson $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ include "tidepack.name" . }}-crds, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tidepack.metadata" (list . "crds") | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{ include "tidepack.podLabels" (list . "crds") }}
    spec:
      serviceAccountName: {{ include "tidepack.name" . }}-crds
      restartPolicy: Never
      {{- include "tidepack.placement" (list . "crds") | nindent 6 }}
      containers:
        - name: crds
          {{- include "tidepack.image" . | nindent 10 }}
          command: [tidepack, crds, --apply]
          resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 256Mi}}
          {{- include "tidepack.containerSecurity" . | nindent 10 }}
{{- end }}
