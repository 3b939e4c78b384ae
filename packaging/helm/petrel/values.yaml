# 1 is a broker with a journal, and 3 is a replicated cluster. They are different
# stores, so a change from one to the other takes an export and an import.
replicas: 1

image:
  # Where you pushed the image that packaging/build made.
  repository: petrel
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # The user of the broker and the console. Its password is made up at the first install.
  user: petrel
  # A Secret of your own, with the keys username, password and, for a cluster, cluster-token.
  # While the token is being replaced, it has cluster-other-token too. Use one wherever
  # manifests come from "helm template", as in Argo CD, which would make up new secrets each time.
  existingSecret: ""
  # Run with no user. Whoever reaches the ports may then do everything.
  allowAnonymous: false

# The text of an activemq.xml. The chart replaces its ports, its data directory and a cluster's store.
config: ""

# More DNS names for the console, such as an Ingress's.
consoleHosts: []

storage:
  size: 10Gi
  className: ""

# The broker fits its memory to the limit.
resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {memory: 1Gi}

service:
  type: ClusterIP
  annotations: {}

clusterDomain: cluster.local

# More flags of "petrel serve", and what they need.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
# Default: a cluster's pods prefer different nodes.
affinity: {}
