# Faults that Shadowlane cannot report by itself. docs/guides/operations.md says what to do about each.
# Every hub reports the same values, so they are joined with max; gateways' are summed.
groups:
  - name: shadowlane-service
    rules:
      - alert: ShadowlaneGatewayMissing
        expr: |
          group by (agent) (last_over_time(shadowlane_gateway_in_flight_requests[1d]))
          unless on (agent) shadowlane_gateway_in_flight_requests
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No gateway of {{ $labels.agent }} can be scraped"}

      - alert: ShadowlaneUpstreamFailing
        expr: |
          sum by (agent, upstream) (rate(shadowlane_gateway_upstream_failures_total{upstream=~"primary|canary"}[5m]))
          / sum by (agent, upstream) (rate(shadowlane_gateway_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.upstream }} of {{ $labels.agent }} leaves {{ $value | humanizePercentage }} of requests unanswered"

      - alert: ShadowlaneCanaryUnwatched
        expr: |
          time() - max by (agent) (
            shadowlane_canary_last_step_timestamp_seconds or shadowlane_canary_stage_start_timestamp_seconds
          ) > 300
          and on (agent) max by (agent) (shadowlane_canary_share_ratio) > 0
          and on (agent) max by (agent) (shadowlane_canary_status{status=~"running|paused|awaiting_approval"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The canary of {{ $labels.agent }} serves users, and nothing is judging it"}

      - alert: ShadowlaneHubMissing
        expr: |
          group by (agent) (last_over_time(shadowlane_redis_up[1d]))
          unless on (agent) shadowlane_redis_up
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No hub of {{ $labels.agent }} can be scraped"}

      - alert: ShadowlaneRedisUnreachable
        expr: |
          min by (agent) (shadowlane_redis_up) == 0
          or min by (agent) (shadowlane_gateway_redis_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A hub or gateway of {{ $labels.agent }} cannot use Redis"}

      - alert: ShadowlaneJobsStalled
        expr: time() - max by (agent) (shadowlane_alerts_watched_timestamp_seconds) > 360
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The jobs of {{ $labels.agent }} are not running, so it sends no alerts"}

      - alert: ShadowlaneAlertsUndelivered
        expr: max by (agent, receiver) (increase(shadowlane_alert_deliveries_total{outcome="given_up"}[20m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Alerts of {{ $labels.agent }} do not reach {{ $labels.receiver }}"}

      - alert: ShadowlaneRequestsDropped
        expr: |
          sum by (agent, reason) (rate(shadowlane_gateway_skipped_total{reason=~"queue_full|too_many_open"}[5m])) > 0
          or max by (agent, reason) (rate(shadowlane_requests_skipped_total{reason=~"backlog_full|too_old"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests to {{ $labels.agent }} are served but not compared: {{ $labels.reason }}"}

      - alert: ShadowlaneSmokeRunsLate
        expr: |
          time() - max by (agent) (shadowlane_smoke_last_run_timestamp_seconds)
          > 3 * max by (agent) (shadowlane_smoke_interval_seconds)
          unless on (agent) max by (agent) (shadowlane_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The smoke runs of {{ $labels.agent }} have stopped"}
