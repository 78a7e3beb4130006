# One release serves one agent. Redis and the primary are yours to deploy.

image:
  repository: shadowlane  # build deploy/Dockerfile, and push it where the cluster can pull it
  tag: ""                 # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# shadowlane.yaml, which needs name and primary. The chart sets redis_url and the
# listeners. Write a secret as ${NAME}, and put NAME in the secret below.
config: {}

# The candidate and the control, which the chart runs behind the wall and names in the config.
# Each has image, version and command, and may have replicas, env, envFrom, resources and
# runAsUser (10001; never root). The memory limit is by default the request, or else 2Gi.
# Leave one out to deploy it yourself, and give its url in the config.
shadows: {}

# The roles and the shadows each have a service account. Bind a cloud identity to one here: the
# archive's rights to `roles`, and read-only ones to `shadows`.
serviceAccountAnnotations:
  roles: {}
  shadows: {}

# Further files beside it, by name, such as a CA certificate or smoke cases.
files: {}

# The roles' environment. It must have SHADOWLANE_TOKEN and REDIS_URL.
secret:
  existing: ""  # the name of a Secret, or
  values: {}    # its keys and values

gateway:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 768Mi}
  service: {type: ClusterIP, port: 8080, annotations: {}}

worker:
  replicas: 1  # unless keda.enabled
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

jobs:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}

hub:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  service: {type: ClusterIP, port: 8090, annotations: {}}

# For every role.
pod:
  terminationGracePeriodSeconds: 620  # above gateway.drain + gateway.flush + 5, and worker.drain
  annotations: {}
  labels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []
  volumes: []
  volumeMounts: []

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

prometheusRule:
  labels: {}
  # --set-file prometheusRule.files.service=deploy/prometheus/service.rules.yml
  files: {}

keda:
  enabled: false
  minReplicas: 1  # never 0: a worker also closes conversations and enforces retention
  maxReplicas: 10
  requestsPerWorker: 48  # waiting or being replayed; keep it under worker.concurrency
  # KEDA cannot read REDIS_URL, so it is told again.
  address: ""         # HOST:PORT, or the sentinels' with commas between
  sentinelMaster: ""
  cluster: false      # Redis is in cluster mode
  database: 0
  tls: false
  # KEDA's parameter (password, username, sentinelPassword, ca, cert, key): its key in the secret.
  auth: {}

# For the candidate's and the control's pods. They may then be reached by the gateway, the workers
# and the jobs, and may reach DNS and `egress`: list the model's API and what read tools need.
networkPolicy:
  enabled: true
  namespace: ""  # the release's
  podLabels: {}  # shadowlane/shadow: the config's name
  ingress: []
  egress: []
