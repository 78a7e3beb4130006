name: support-agent
redis_url: redis://valkey:6379/0
gateway: {listen: "0.0.0.0:8080", admin_listen: "0.0.0.0:8081"}
hub: {listen: "0.0.0.0:8090", public_url: "http://localhost:8090"}
primary: {url: "http://agents:9001"}
candidate: {url: "http://agents:9002"}
control: {url: "http://agents:9003"}
mirror: {conversation: "header:X-Conversation-Id"}
worker:
  conversation_idle: 5s  # the demo's customers never come back
tools:
  refund: {kind: write, critical: true, ignore: [reason]}
  open_ticket: {kind: write, ignore: [summary]}
alerts:
  receivers:
    - {type: alertmanager, url: "http://alertmanager:9093"}
