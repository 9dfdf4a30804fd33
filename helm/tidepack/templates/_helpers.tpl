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

{{/* The next three take (list $ ROLE). */}}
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

{{- define "tidepack.placement" -}}
{{- $ := first . -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# Service links would add TIDEPACK_FLOWER_PORT and the like, which are also the names of settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
nodeSelector: {{ toJson $.Values.nodeSelector }}
tolerations: {{ toJson $.Values.tolerations }}
affinity:
  nodeAffinity: {{ toJson $.Values.nodeAffinity }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "tidepack.roleSelector" . | nindent 14 }}
{{- end }}

{{- define "tidepack.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "tidepack.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "tidepack.priorityClass" -}}
{{ .Values.priorityClass.name | default (ternary (include "tidepack.globalName" .) "" .Values.priorityClass.create) }}
{{- end }}

{{- define "tidepack.redisAddress" -}}
{{ include "tidepack.name" . }}-redis.{{ .Release.Namespace }}.svc:{{ .Values.redis.port }}
{{- end }}

{{- define "tidepack.redisSecret" -}}
{{ .Values.redis.existingSecret | default (ternary "" (printf "%s-secrets" (include "tidepack.name" .)) (not (empty .Values.redis.external.url))) }}
{{- end }}

{{- define "tidepack.flowerSecret" -}}
{{ .Values.flower.existingSecret | default (printf "%s-secrets" (include "tidepack.name" .)) }}
{{- end }}
