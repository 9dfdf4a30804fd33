{{- $labels := merge (include "tidepack.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "tidepack.name" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{- include "tidepack.roleSelector" (list . "watcher") | nindent 6 }}
  endpoints: [{port: metrics}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidepack.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  tidepack.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
