{{- define "tidepack.name" -}}
{{- (contains "tidepack" .Release.Name | ternary .Release.Name (printf "%s-tidepack" .Release.Name)) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* Cluster-wide names carry the namespace, so that two releases of one name do not collide. */}}
{{- define "tidepack.globalName" -}}
{{ include "tidepack.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "tidepack.selector" -}}
app.kubernetes.io/name: tidepack
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidepack.labels" -}}
{{ include "tidepack.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The next four take (list $ ROLE). */}}
{{- define "tidepack.metadata" -}}
{{- $ := first . -}}
name: {{ include "tidepack.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "tidepack.labels" $ | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tidepack.roleSelector" -}}
{{ include "tidepack.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The selector's labels win, or a Deployment would not find its own pods. */}}
{{- define "tidepack.podLabels" -}}
{{ merge (include "tidepack.roleSelector" . | fromYaml) ((first .).Values.podLabels | default dict) | toJson }}
{{- end }}

{{/* The controller has the launch workers' account, so that a change of profile keeps the AWS role. */}}
{{- define "tidepack.serviceAccount" -}}
{{- $ := first . -}}
{{- $role := include "tidepack.runBy" . | replace "controller" "launch" -}}
{{- $named := and (eq $role "launch") ($.Values.serviceAccount | default dict).name -}}
{{ $named | default (printf "%s-%s" (include "tidepack.name" $) $role) | quote }}
{{- end }}

{{- define "tidepack.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "tidepack.image" -}}
{{- $digest := .Values.image.digest | default "" -}}
image: {{ printf "%s:%s@%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) $digest | trimSuffix "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "tidepack.priorityClass" -}}
{{ .Values.priorityClass.name | default (ternary (include "tidepack.globalName" .) "" .Values.priorityClass.create) }}
{{- end }}

{{- define "tidepack.redisAddress" -}}
{{ include "tidepack.name" . }}-redis.{{ .Release.Namespace }}.svc:{{ .Values.redis.port }}
{{- end }}

{{/* Not empty if the bundled Redis has a volume. An upgrade must not drop the one that 0.1.0 made by default. */}}
{{- define "tidepack.redisVolume" -}}
{{- $stored := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-redis" (include "tidepack.name" .)) -}}
{{- $kept := and (dig "keepExisting" true .Values.redis.persistence) (dig "spec" "volumeClaimTemplates" list $stored) -}}
{{- if and (not .Values.redis.external.url) (or .Values.redis.persistence.enabled $kept) }}true{{ end -}}
{{- end }}

{{- define "tidepack.redisSecret" -}}
{{ .Values.redis.existingSecret | default (ternary "" (printf "%s-secrets" (include "tidepack.name" .)) (not (empty .Values.redis.external.url))) }}
{{- end }}

{{- define "tidepack.flowerSecret" -}}
{{ .Values.flower.existingSecret | default (printf "%s-secrets" (include "tidepack.name" .)) }}
{{- end }}
