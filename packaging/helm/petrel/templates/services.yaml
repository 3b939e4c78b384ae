apiVersion: v1
kind: Service
metadata:
  name: {{ include "petrel.name" . }}
  labels: {{- include "petrel.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "petrel.selector" . | nindent 4 }}
  ports: {{- include "petrel.servicePorts" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "petrel.name" . }}-nodes
  labels: {{- include "petrel.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The nodes must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {{- include "petrel.selector" . | nindent 4 }}
  ports: {{- include "petrel.servicePorts" . | nindent 4 }}
    {{- if gt (int .Values.replicas) 1 }}
    - {name: cluster, port: 61619}
    {{- end }}
