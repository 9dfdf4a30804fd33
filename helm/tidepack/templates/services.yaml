apiVersion: v1
kind: Service
metadata: {{- include "tidepack.metadata" (list . "watcher") | nindent 2 }}
spec:
  selector: {{- include "tidepack.roleSelector" (list . (include "tidepack.runBy" (list . "watcher"))) | nindent 4 }}
  ports: [{name: metrics, port: {{ .Values.settings.metricsPort }}, targetPort: metrics}]
{{- if .Values.flower.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tidepack.metadata" (list . "flower") | nindent 2 }}
spec:
  selector: {{- include "tidepack.roleSelector" (list . "flower") | nindent 4 }}
  ports: [{name: http, port: {{ .Values.settings.flowerPort }}, targetPort: http}]
{{- end }}
