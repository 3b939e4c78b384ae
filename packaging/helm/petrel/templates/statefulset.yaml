{{- $name := include "petrel.name" . }}
{{- $secret := include "petrel.secret" . | quote }}
{{- $cluster := gt (int .Values.replicas) 1 }}
{{- $connectors := include "petrel.connectors" . | fromYaml }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain }}
{{- $pod := printf "$(POD_NAME).%s-nodes" $name -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "petrel.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # No node is ready before a cluster has formed, so they start together. Updates still go one by one.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {{- include "petrel.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "petrel.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ list .Values.config .Values.auth | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if $cluster }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "petrel.selector" . | nindent 20 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: petrel
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/petrel, entrypoint]
          args:
            - --data=/var/lib/petrel
            - --console=0.0.0.0:8161
            {{- range $host := list $name $pod }}
            - --console-host={{ $host }},{{ $host }}.{{ $.Release.Namespace }},{{ $host }}.{{ $.Release.Namespace }}.svc,{{ $host }}.{{ $domain }}
            {{- end }}
            {{- range .Values.consoleHosts }}
            - {{ printf "--console-host=%s" . | quote }}
            {{- end }}
            {{- range $connectors }}
            - --listen={{ .scheme }}://0.0.0.0:{{ .port }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/petrel/activemq.xml
            {{- else }}
            - --name={{ $name }}
            {{- end }}
            {{- if $cluster }}
            - --store=replicated
            - --cluster-bind=0.0.0.0:61619
            - --cluster-hostname={{ $pod }}.{{ $domain }}
            - --peers={{ include "petrel.pods" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if .Values.auth.allowAnonymous }}
            - {name: PETREL_ALLOW_ANONYMOUS, value: "true"}
            {{- else }}
            - name: ACTIVEMQ_CONNECTION_USER
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: username}}
            - name: ACTIVEMQ_CONNECTION_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: password}}
            {{- end }}
            {{- if $cluster }}
            - name: PETREL_CLUSTER_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: cluster-token}}
            - name: PETREL_CLUSTER_OTHER_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: cluster-other-token, optional: true}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            {{- range $port, $connector := $connectors }}
            - {name: {{ $port }}, containerPort: {{ $connector.port }}}
            {{- end }}
            - {name: console, containerPort: 8161}
            {{- if $cluster }}
            - {name: cluster, containerPort: 61619}
            {{- end }}
          # A standby never passes /readyz, so with that a rolling update would wait for ever.
          readinessProbe:
            httpGet: {path: {{ $cluster | ternary "/syncz" "/readyz" }}, port: 8161}
            periodSeconds: 2
            timeoutSeconds: 2
            successThreshold: 2
          # The console answers during a recovery, however long that takes.
          livenessProbe:
            httpGet: {path: /healthz, port: 8161}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/petrel}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/petrel, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.config }}
        - {name: config, configMap: {name: {{ $name }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
