alerts:
  every: 1
  receivers:
  - secret: whsec_c2hhZG93bGFuZSB0ZXN0cyBzaWduIHdpdGggdGhpcyE=
    type: webhook
    url: http://127.0.0.1:35413/hooks/T0001/s3cretPathToken
canary:
  stages:
  - 50%
  - 100%
  step_every: 1
  url: http://127.0.0.1:11034
candidate:
  url: http://127.0.0.1:13923
control:
  url: http://127.0.0.1:20942
drills:
  faults:
  - get_order:429
  share: 0.3
gateway:
  admin_listen: 127.0.0.1:16282
  listen: 127.0.0.1:26647
hub:
  listen: 127.0.0.1:12803
judge:
  model: gpt-4o-mini
  sample: 0.5
  url: http://127.0.0.1:34579/v1
mirror:
  conversation: header:X-Conversation-Id
name: agent-d4ec4bd5
primary:
  url: http://127.0.0.1:13827
redis_url: redis://127.0.0.1:20080/0
smoke:
  cases: cases
tools:
  refund:
    critical: true
    ignore:
    - reason
    kind: write
worker:
  conversation_idle: 0.5
  drain: 10
  handshake_every: 0.2
  reclaim_after: 3
  tokens_per_day: 100000000
