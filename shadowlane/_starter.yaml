# Shadowlane's config. Only name and primary are required.
# ${VAR} and ${VAR:-default} are read from the environment.
# Next: start the primary, run `shadowlane up`, and check it all with `shadowlane doctor`.
name: @NAME@

# Without redis_url, `shadowlane up` starts an embedded Valkey in data_dir.
# redis_url: redis://127.0.0.1:6379/0
data_dir: .shadowlane

gateway:
  listen: 127.0.0.1:@GATEWAY@          # send production traffic here
  admin_listen: 127.0.0.1:@ADMIN@    # /metrics and /healthz
hub:
  listen: 127.0.0.1:@HUB@          # console and API; off loopback it needs SHADOWLANE_TOKEN

# The version that serves users. Start it with
#   SHADOWLANE_VERSION=v1 SHADOWLANE_HUB=http://127.0.0.1:@HUB@
primary:
  url: @PRIMARY@

# The new version. With `command`, and `folder` or a git `ref`, `shadowlane up` starts it behind
# the wall. With `url`, start it yourself: SHADOWLANE_VERSION=v2 shadowlane shadow -- COMMAND
candidate:
@CANDIDATE@
  # Users' credentials are not mirrored. If the app needs some, set them here and on control:
  # headers: {Authorization: "Bearer ${SHADOW_API_KEY}"}

# The primary's version in a shadow process, which measures how much the agent differs from
# itself. Without it, a noisy agent may never reach a verdict. It has the candidate's keys.
@CONTROL@

# wall:
#   required: true                # insist on the wall even where the system cannot give one
#   allow: [./cache]              # what launched agents may write to, or connect to unguarded

mirror:
  # auto replays the first 50 conversations, then what the verdict needs. Or a share, as 100%.
  sample: auto
  # Requests of one conversation are sampled together and counted once.
  # conversation: header:X-Conversation-Id    # or json:PATH, cookie:NAME
  exclude: [/healthz, /favicon.ico]           # paths that do not run the agent

# Keeps traffic, encrypted but not redacted, for `shadowlane backtest`.
# archive: {keep: 7d}

# A tool is a write, and is stopped in a shadow process, until the code or this list says otherwise.
tools:
  # get_order: {kind: read}
  # refund: {kind: write, critical: true, ignore: [reason]}

# Replays spend model tokens.
worker:
  concurrency: 16
  # rate: 5                       # requests a second
  # tokens_per_day: 5000000
  # conversation_idle: 10m        # checks count a conversation only once it has been idle this long

gate:
  min_duration: 24h               # so that a pass has seen a whole day's traffic
