{{/* The roles' values as values.yaml has them. Helm does not tell a template which values were given. */}}
{{- define "tidepack.splitDefaults" -}}
watcher: {replicas: 2, resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 1Gi}}}
beat: {resources: {requests: {cpu: 20m, memory: 128Mi}, limits: {memory: 256Mi}}}
control: {replicas: 2, resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {memory: 1Gi}}}
pack: {replicas: 2, resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}}
launch: {replicas: 2, resources: {requests: {cpu: 200m, memory: 512Mi}, limits: {memory: 1Gi}}}
disrupt: {replicas: 1, resources: {requests: {cpu: 200m, memory: 512Mi}, limits: {memory: 2Gi}}}
{{- end }}

{{/* Not empty in the small profile. Without `profile`, an upgrade or a value that sizes a role keeps its meaning. */}}
{{- define "tidepack.small" -}}
{{- $scaled := ne .Values.autoscaling.mode "none" }}
{{- if eq (.Values.profile | default "") "small" }}
{{- if $scaled }}{{ fail "autoscaling.mode scales the pack workers, which only profile: split has." }}{{ end -}}
true
{{- else if not (or .Values.profile $scaled) }}
{{- $roles := dict "watcher" .Values.watcher "beat" .Values.beat }}
{{- range $queue, $worker := .Values.workers }}{{ $_ := set $roles $queue (omit $worker "serviceAccountAnnotations") }}{{ end }}
{{- $untouched := eq (toJson $roles) (include "tidepack.splitDefaults" . | fromYaml | toJson) }}
{{- $split := lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-pack" (include "tidepack.name" .)) }}
{{- if and $untouched (not $split) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The role whose pods do the work of this one. It takes (list $ ROLE). */}}
{{- define "tidepack.runBy" -}}
{{ if and (include "tidepack.small" (first .)) (eq (last .) "watcher") }}controller{{ else }}{{ last . }}{{ end }}
{{- end }}
