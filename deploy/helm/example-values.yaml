# Everything that the chart offers, for an agent whose Redis has TLS and a password.
image: {repository: registry.example.com/shadowlane}

config:
  name: support-agent
  primary: {url: "http://support-agent:8000"}
  wall: {required: true}
  hub: {public_url: "https://shadowlane.example.com"}
  mirror: {sample: 25%, conversation: "header:X-Conversation-Id"}
  worker: {tokens_per_day: 50000000}
  tools:
    refund: {kind: write, critical: true, ignore: [reason]}
  gate: {min_duration: 24h}
  alerts:
    receivers:
      - {type: slack, url: "${SLACK_WEBHOOK_URL}"}

shadows:
  candidate:
    image: registry.example.com/support-agent:v8
    version: v8
    command: &serve [uvicorn, "agent:app", --host, 0.0.0.0, --port, "{port}"]
    envFrom: &read-only [{secretRef: {name: support-agent-read-only}}]
  control:
    image: registry.example.com/support-agent:v7
    version: v7
    command: *serve
    envFrom: *read-only

# With SHADOWLANE_TOKEN, REDIS_URL, REDIS_PASSWORD and SLACK_WEBHOOK_URL.
secret: {existing: shadowlane}

serviceMonitor: {enabled: true}

keda:
  enabled: true
  address: valkey.data.svc:6379
  tls: true
  auth: {password: REDIS_PASSWORD}

networkPolicy:
  egress:
    - to: [{podSelector: {matchLabels: {app: model-proxy}}}]
      ports: [{port: 4000}]
    - to: [{podSelector: {matchLabels: {app: orders-read-replica}}}]
      ports: [{port: 5432}]
