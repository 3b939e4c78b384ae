{{/* A StatefulSet's name must leave room for its revision's hash in a label. */}}
{{- define "petrel.name" -}}
{{- contains "petrel" .Release.Name | ternary .Release.Name (printf "%s-petrel" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "petrel.selector" -}}
app.kubernetes.io/name: petrel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "petrel.labels" -}}
{{ include "petrel.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | trunc 63 | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "petrel.secret" -}}
{{- .Values.auth.existingSecret | default (include "petrel.name" .) -}}
{{- end -}}

{{/* The DNS name of each pod, with commas between. */}}
{{- define "petrel.pods" -}}
{{- $name := include "petrel.name" . -}}
{{- range $i := until (int .Values.replicas) -}}
{{ if $i }},{{ end }}{{ $name }}-{{ $i }}.{{ $name }}-nodes.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
{{- end -}}
{{- end -}}

{{- define "petrel.connectors" -}}
openwire: {scheme: tcp, port: 61616}
amqp: {scheme: amqp, port: 5672}
stomp: {scheme: stomp, port: 61613}
mqtt: {scheme: mqtt, port: 1883}
ws: {scheme: ws, port: 61614}
{{- end -}}

{{- define "petrel.servicePorts" -}}
{{- range $name, $connector := include "petrel.connectors" . | fromYaml -}}
- {name: {{ $name }}, port: {{ $connector.port }}}
{{ end -}}
- {name: console, port: 8161}
{{- end -}}
