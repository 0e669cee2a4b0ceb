# docs/guides/deployment.md explains these. helm/examples/ has a whole set for each mode.

# roles: a capture for each source, processors and publishers. Needs Kafka, S3 and a catalog in Postgres.
# single: one pod does everything.
mode: roles

# Stops every pod, and starts one idle pod with every secret, for commands that need Tailrace stopped.
maintenance: false

# Build the Dockerfile and push it to your registry.
image:
  repository: tailrace
  tag: ""  # by default, the chart's appVersion
  digest: ""  # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

# An existing Secret. The chart never makes a key: one that went with a release would take the tables with it.
masterKey:
  name: ""
  key: master-key
# Only during a rotation.
newMasterKey:
  name: ""
  key: master-key

# tailrace.toml, as YAML. The chart sets [monitoring], and the addresses of the console and of Flight SQL.
config: {}

# What each ${NAME} in the config stands for, as NAME: {name: SECRET, key: KEY}. A pod gets only those that it uses.
secrets: {}
# Files that the config names by a relative path, as ca.pem: {name: SECRET, key: KEY}. Likewise.
files: {}
# More variables for every container, as in a pod's spec.
env: []

logFormat: json

# A volume at /var/lib/tailrace, for a local warehouse or file sinks. It outlives the release.
persistence:
  enabled: false
  existingClaim: ""
  storageClass: ""
  accessMode: ReadWriteOnce
  size: 20Gi

# cache_dir, for the pods that write tables. It lasts as long as its pod, or with `persistent` as long as the release.
# Keep `size` above index_cache_size plus row_cache_size, which are 36 GiB by default: a pod that exceeds it is evicted.
cache:
  size: 40Gi
  persistent: false
  storageClass: ""
  accessMode: ReadWriteOnce

# TMPDIR: large transactions, re-reads and uploads. A pod that exceeds it is evicted.
scratch:
  sizeLimit: 10Gi

# Each of the next five also takes nodeSelector, tolerations, affinity and podAnnotations, in place of those in `pod`.
single:
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}

capture:
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}

process:
  replicas: 1  # those beyond the number of sources stand by
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}

publish:
  replicas: 1  # one at a time works on a sink; the others stand by
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1Gi}

console:
  enabled: false
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 4Gi}
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecret: ""  # empty if the controller has a certificate of its own
    annotations: {}
  # The Service for Flight SQL, which config.flight turns on.
  flightService:
    type: ClusterIP
    annotations: {}

pod:
  labels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  terminationGracePeriodSeconds: 30
  # Set to null where the cluster chooses them, as OpenShift does.
  runAsUser: 10001
  fsGroup: 10001

serviceAccount:
  create: true
  name: ""
  annotations: {}  # such as the role that may use the bucket

# For processors and publishers with more than one replica.
disruptionBudget:
  enabled: true

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
