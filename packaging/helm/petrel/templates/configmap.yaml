{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "petrel.name" . }}
  labels: {{- include "petrel.labels" . | nindent 4 }}
data:
  activemq.xml: {{ .Values.config | toJson }}
{{- end }}
