alerts:
  every: 1
  receivers:
  - secret: whsec_c2hhZG93bGFuZSB0ZXN0cyBzaWduIHdpdGggdGhpcyE=
    type: webhook
    url: http://127.0.0.1:34619/hooks/T0001/s3cretPathToken
archive:
  keep: 1d
  tidy_every: 1
canary:
  stages:
  - 50%
  - 100%
  step_every: 1
  url: http://127.0.0.1:23240
candidate:
  url: http://127.0.0.1:21022
control:
  url: http://127.0.0.1:17278
data_dir: data
drills:
  faults:
  - get_order:429
  share: 0.3
gateway:
  admin_listen: 127.0.0.1:16673
  listen: 127.0.0.1:22170
hub:
  listen: 127.0.0.1:28090
judge:
  model: gpt-4o-mini
  sample: 0.5
  url: http://127.0.0.1:42753/v1
mirror:
  conversation: header:X-Conversation-Id
name: agent-6c3a0cc1
primary:
  url: http://127.0.0.1:15768
redis_url: redis://127.0.0.1:29078/0
smoke:
  cases: cases
tools:
  refund:
    critical: true
    ignore:
    - reason
    kind: write
wall:
  required: false
worker:
  conversation_idle: 0.5
  drain: 10
  handshake_every: 0.2
  reclaim_after: 3
  tokens_per_day: 100000000
