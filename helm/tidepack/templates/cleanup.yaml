{{- /*
The hooks run after Helm has taken the permission in question from the launch workers. So a worker that is still
stopping cannot write a mark again, and the hooks need an account of their own.
*/}}
{{- $cleanup := .Values.cleanup | default dict }}
{{- if dig "enabled" true $cleanup }}
{{- $costs := .Values.settings.deletionCosts }}
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-settings" (include "tidepack.name" .)) }}
{{- $hadCosts := (dig "data" "settings.yaml" "{}" $stored | fromJson).deletionCosts }}
{{- $profiles := and (dig "instanceProfiles" true $cleanup) (not .Values.settings.dryRun) }}
{{- $jobs := dict "uninstall" (dict "on" "post-delete" "taints" true "costs" $costs "profiles" $profiles) }}
{{- if and $hadCosts (not $costs) }}
{{- $_ := set $jobs "costs-off" (dict "on" "post-upgrade" "costs" true) }}
{{- end }}
{{- range $role, $job := $jobs }}
{{- $hook := dict "helm.sh/hook" $job.on "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $name := printf "%s-%s" (include "tidepack.globalName" $) $role }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tidepack.metadata" (list $ $role) | nindent 2 }}
  {{- /* With IRSA, the launch workers' annotations name the role that may delete the instance profiles. */}}
  {{- $launch := merge dict (($.Values.serviceAccount | default dict).annotations | default dict) ($.Values.workers.launch.serviceAccountAnnotations | default dict) }}
  annotations: {{ merge dict $hook (ternary $launch dict (not (not $job.profiles))) | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, annotations: {{ toJson $hook }}}
rules:
  {{- if $job.taints }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  {{- end }}
  {{- if $job.costs }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  {{- end }}
  {{- if $job.profiles }}
  - {apiGroups: [tidepack.dev], resources: [ec2nodeclasses, nodeclaims], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, annotations: {{ toJson $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ include "tidepack.name" $ }}-{{ $role }}, namespace: {{ $.Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tidepack.metadata" (list $ $role) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  # It counts from the Job's start, so it also ends a pod that gets no node or no image.
  activeDeadlineSeconds: {{ dig "deadlineSeconds" 120 $cleanup }}
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{ include "tidepack.podLabels" (list $ $role) }}
    spec:
      serviceAccountName: {{ include "tidepack.name" $ }}-{{ $role }}
      restartPolicy: Never
      {{- include "tidepack.placement" (list $ $role) | nindent 6 }}
      containers:
        - name: {{ $role }}
          {{- include "tidepack.image" $ | nindent 10 }}
          command: [tidepack, release{{ if $job.taints }}, --only, soft-taints{{ end }}{{ if $job.costs }}, --only, deletion-costs{{ end }}{{ if $job.profiles }}, --only, instance-profiles{{ end }}]
          {{- if $job.profiles }}
          env:
            - {name: TIDEPACK_CLUSTER_NAME, value: {{ quote $.Values.settings.clusterName }}}
            {{- with $.Values.settings.region }}
            - {name: TIDEPACK_REGION, value: {{ quote . }}}
            {{- end }}
          {{- end }}
          resources: {requests: {cpu: 50m, memory: 192Mi}, limits: {memory: 512Mi}}
          {{- include "tidepack.containerSecurity" $ | nindent 10 }}
{{- end }}
{{- end }}
