{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "tidepack.priorityClass" . }}
  labels: {{- include "tidepack.labels" . | nindent 4 }}
value: 1000000000
description: Above every workload, since without tidepack none of them gets a node.
{{- end }}
