{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "petrel.name" .)).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "petrel.name" . }}
  labels: {{- include "petrel.labels" . | nindent 4 }}
data:
  username: {{ .Values.auth.user | b64enc | quote }}
  password: {{ get $kept "password" | default (randAlphaNum 24 | b64enc) | quote }}
  cluster-token: {{ get $kept "cluster-token" | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
