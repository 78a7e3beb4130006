alerts:
  every: 1
  receivers:
  - secret: whsec_c2hhZG93bGFuZSB0ZXN0cyBzaWduIHdpdGggdGhpcyE=
    type: webhook
    url: http://127.0.0.1:37127/hooks/T0001/s3cretPathToken
archive:
  keep: 1d
  tidy_every: 1
canary:
  stages:
  - 50%
  - 100%
  step_every: 1
  url: http://127.0.0.1:28213
candidate:
  url: http://127.0.0.1:10116
control:
  url: http://127.0.0.1:19275
data_dir: .shadowlane
drills:
  faults:
  - get_order:429
  share: 0.3
gateway:
  admin_listen: 127.0.0.1:18819
  listen: 127.0.0.1:12692
hub:
  listen: 127.0.0.1:16585
judge:
  model: gpt-4o-mini
  sample: 0.5
  url: http://127.0.0.1:36735/v1
mirror:
  conversation: header:X-Conversation-Id
name: agent-4b2c582c
primary:
  url: http://127.0.0.1:28640
redis_url: redis://127.0.0.1:16320/0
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
