{{- $_ := required "set settings.clusterName to the EKS cluster's name" .Values.settings.clusterName }}
{{- $own := dict "namespace" .Release.Namespace "heartbeatFile" "/tmp/heartbeat" }}
{{- $_ = set $own "redisUrl" (.Values.redis.external.url | default (printf "redis://%s/0" (include "tidepack.redisAddress" .))) }}
{{- if .Values.redis.external.caSecret }}{{ $_ = set $own "redisCaFile" "/etc/redis-ca/ca.crt" }}{{ end }}
{{- if .Values.prices }}{{ $_ = set $own "priceFile" "/etc/tidepack/prices.csv" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tidepack.metadata" (list . "settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- merge $own .Values.settings | toPrettyJson | nindent 4 }}
  {{- with .Values.prices }}
  prices.csv: {{ toJson . }}
  {{- end }}
