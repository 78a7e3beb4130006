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
          or max by (agent, reason) (rate(shadowlane_requests_skipped_total{reason=~"backlog_full|too_old|queue_full|too_many_open|mirror_error"}[5m])) > 0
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

      - alert: ShadowlaneArchiveFailing
        expr: max by (agent) (shadowlane_archive_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The archive of {{ $labels.agent }} cannot be written"}

      - alert: ShadowlaneArchiveLosing
        expr: max by (agent) (increase(shadowlane_archive_missed_total{reason=~"queue_full|redis_full"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Captures of {{ $labels.agent }} are not reaching the archive"}

      - alert: ShadowlaneWallDown
        expr: max by (agent, side) (shadowlane_wall_up) == 0 and max by (agent, side) (max_over_time(shadowlane_wall_up[1d])) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.side }} of {{ $labels.agent }} is no longer behind the wall"}

      - alert: ShadowlanePassHeld
        expr: max by (agent, candidate) (shadowlane_pass_held) == 1 unless on (agent) max by (agent) (shadowlane_paused) == 1
        for: 1h
        labels: {severity: info}
        annotations: {summary: "The verdict on {{ $labels.candidate }} of {{ $labels.agent }} waits for a person"}

      - alert: ShadowlaneUntestedChange
        expr: |
          max by (agent, candidate) (shadowlane_review_items{kind="untested"}) > 0
          and max by (agent, candidate) (shadowlane_pass_held) == 1
          unless on (agent) max by (agent) (shadowlane_paused) == 1
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.candidate }} of {{ $labels.agent }} has tool code that no replay ran"}

      - alert: ShadowlaneAnswersChanged
        expr: |
          max by (agent, candidate) (shadowlane_review_items{kind="answers"}) > 0
          and max by (agent, candidate) (shadowlane_pass_held) == 1
          unless on (agent) max by (agent) (shadowlane_paused) == 1
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.candidate }} of {{ $labels.agent }} answers otherwise than the primary"}

      - alert: ShadowlaneFollowUpsFailing
        expr: |
          sum by (agent, candidate) (max by (agent, candidate, outcome) (
            increase(shadowlane_follow_ups_total{side="candidate", outcome!~"wrote|no_write"}[1h])
          )) >= 5
          > sum by (agent, candidate) (max by (agent, candidate, outcome) (
            increase(shadowlane_follow_ups_total{side="candidate", outcome=~"wrote|no_write"}[1h])
          ))
        labels: {severity: warning}
        annotations: {summary: "Most follow-ups to {{ $labels.candidate }} of {{ $labels.agent }} show nothing"}

      - alert: ShadowlaneLogsDropped
        expr: sum by (agent) (increase(shadowlane_gateway_log_lines_dropped_total[15m])) > 0 or max by (agent) (increase(shadowlane_hub_log_lines_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A gateway or hub of {{ $labels.agent }} is dropping log lines"}
