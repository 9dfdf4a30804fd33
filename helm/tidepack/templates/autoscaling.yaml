{{- $pack := printf "%s-pack" (include "tidepack.name" .) }}
{{- with .Values.autoscaling }}
{{- if eq .mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "tidepack.metadata" (list $ "pack") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $pack }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .cpuUtilization }}}}}
{{- else if eq .mode "keda" }}
{{- $secret := include "tidepack.redisSecret" $ }}
{{- $list := printf "%s:celery:pack" ($.Values.settings.redisPrefix | default "tidepack") }}
{{- $trigger := dict "listName" $list "listLength" (toString .keda.batchesPerWorker) }}
{{- if not $.Values.redis.external.url }}
{{- $_ := set $trigger "address" (include "tidepack.redisAddress" $) }}
{{- else if not .keda.triggerMetadata }}
{{- fail "autoscaling.keda.triggerMetadata must give the external Redis's address" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "tidepack.metadata" (list $ "pack") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $pack }}}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    - type: {{ .keda.triggerType }}
      metadata: {{ merge (deepCopy .keda.triggerMetadata) $trigger | toJson }}
      {{- if $secret }}
      authenticationRef: {name: {{ $pack }}}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "tidepack.metadata" (list $ "pack") | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: password, name: {{ quote $secret }}, key: redis-password}
    {{- if eq .keda.triggerType "redis-sentinel" }}
    - {parameter: sentinelPassword, name: {{ quote $secret }}, key: sentinel-password}
    {{- end }}
      {{- end }}
{{- end }}
{{- end }}
