# The service with its monitoring, in front of the demo's agent and a scripted model.
#   export SHADOWLANE_TOKEN=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build
name: shadowlane

x-token: &token
  SHADOWLANE_TOKEN: ${SHADOWLANE_TOKEN:?set it first, for example to the output of openssl rand -hex 24}

x-ours: &ours
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-role: &role
  <<: *ours
  environment:
    <<: *token
    SHADOWLANE_ALIVE_FILE: /tmp/alive
  volumes: ["./compose/shadowlane.yaml:/etc/shadowlane/shadowlane.yaml:ro"]
  networks: [default, store]
  depends_on:
    valkey: {condition: service_healthy}
  stop_grace_period: 615s

x-alive: &alive
  test: [CMD, sh, -c, 'find "$$SHADOWLANE_ALIVE_FILE" -mmin -1 | grep -q .']
  interval: 10s
  start_period: 30s

x-agent: &agent
  <<: *ours
  entrypoint: [python, -m, uvicorn, "shadowlane._demo._agent:app", --no-access-log]
  # The scripted model listens on loopback only, so the agents share its network.
  network_mode: service:model
  volumes: ["shop:/data"]
  depends_on:
    stock: {condition: service_completed_successfully}
    model: {condition: service_started}

x-shadow: &shadow
  <<: *agent
  entrypoint: [shadowlane, shadow, --, python, -m, uvicorn, "shadowlane._demo._agent:app", --no-access-log]

x-agent-environment: &agent-environment
  <<: *token
  SHADOWLANE_HUB: http://hub:8090
  SHADOWLANE_VERSION: v1
  DEMO_MODEL_URL: http://127.0.0.1:9000/v1
  DEMO_STORE: /data/shop.db

services:
  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --port, "6379", --dir, /data, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["valkey:/data"]
    networks: [store]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

  gateway:
    <<: *role
    command: [gateway]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *role
    command: [worker]
    healthcheck: *alive

  jobs:
    <<: *role
    command: [jobs]
    healthcheck: *alive

  hub:
    <<: *role
    command: [hub]
    ports: ["127.0.0.1:8090:8090"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8090/readyz')"]
      interval: 10s
      start_period: 30s

  stock:
    <<: *ours
    entrypoint: [python, -c, "from shadowlane._demo._orders import create; create('/data/shop.db')"]
    volumes: ["shop:/data"]
    restart: "no"

  model:
    <<: *ours
    entrypoint: [python, -m, shadowlane._demo._model, "9000"]
    networks:
      default:
        aliases: [agents]

  primary:
    <<: *agent
    command: [--host, 0.0.0.0, --port, "9001"]
    environment: *agent-environment

  candidate:
    <<: *shadow
    command: [--host, 0.0.0.0, --port, "9002"]
    environment:
      <<: *agent-environment
      SHADOWLANE_VERSION: v2-${CANDIDATE:-hasty}
      DEMO_PROMPT: ${CANDIDATE:-hasty}  # hasty fails the gate, friendly passes it

  control:
    <<: *shadow
    command: [--host, 0.0.0.0, --port, "9003"]
    environment: *agent-environment

  customers:
    <<: *ours
    entrypoint: [python, -m, shadowlane._demo._traffic, "http://gateway:8080"]
    depends_on:
      gateway: {condition: service_healthy}
      hub: {condition: service_healthy}
      primary: {condition: service_started}

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/service.rules.yml:/etc/prometheus/service.rules.yml:ro
      - prometheus:/prometheus
    secrets: [token]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --cluster.listen-address=
    volumes:
      - ./compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${SHADOWLANE_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/shadowlane/promotion.json
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../dashboards:/etc/grafana/dashboards/shadowlane:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

networks:
  default: {}
  store: {internal: true}  # the agents have no way to Valkey

secrets:
  token: {environment: SHADOWLANE_TOKEN}

volumes:
  valkey: {}
  shop: {}
  prometheus: {}
  alertmanager: {}
