# promtool test rules deploy/prometheus/service.test.yml
rule_files: [service.rules.yml]
evaluation_interval: 1m

tests:
  - name: one gateway of two may go
    interval: 1m
    input_series:
      - {series: 'shadowlane_gateway_in_flight_requests{agent="shop", instance="a"}', values: '0x4 stale'}
      - {series: 'shadowlane_gateway_in_flight_requests{agent="shop", instance="b"}', values: '0x9 stale'}
    alert_rule_test:
      - {eval_time: 9m, alertname: ShadowlaneGatewayMissing}
      - eval_time: 13m
        alertname: ShadowlaneGatewayMissing
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "No gateway of shop can be scraped"}

  - name: failures are a share of all gateways' requests
    interval: 1m
    input_series:
      - {series: 'shadowlane_gateway_requests_total{agent="shop", instance="a", upstream="primary"}', values: '0+100x30'}
      - {series: 'shadowlane_gateway_requests_total{agent="shop", instance="b", upstream="primary"}', values: '0+100x30'}
      - {series: 'shadowlane_gateway_upstream_failures_total{agent="shop", instance="a", upstream="primary"}', values: '0+8x15 140+20x14'}
    alert_rule_test:
      - {eval_time: 15m, alertname: ShadowlaneUpstreamFailing}
      - eval_time: 28m
        alertname: ShadowlaneUpstreamFailing
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical, upstream: primary}
            exp_annotations: {summary: "The primary of shop leaves 10% of requests unanswered"}

  - name: a live canary needs its steps until it has finished
    interval: 1m
    input_series:
      - {series: 'shadowlane_canary_last_step_timestamp_seconds{agent="shop", instance="a"}', values: '0+60x10 600x20'}
      - {series: 'shadowlane_canary_stage_start_timestamp_seconds{agent="shop", instance="a"}', values: '0x30'}
      - {series: 'shadowlane_canary_share_ratio{agent="shop", instance="a"}', values: '0.05x30'}
      - {series: 'shadowlane_canary_status{agent="shop", instance="a", status="running"}', values: '1x20 0x9'}
    alert_rule_test:
      - {eval_time: 12m, alertname: ShadowlaneCanaryUnwatched}
      - eval_time: 18m
        alertname: ShadowlaneCanaryUnwatched
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "The canary of shop serves users, and nothing is judging it"}
      - {eval_time: 25m, alertname: ShadowlaneCanaryUnwatched}

  - name: a canary that was never judged counts from its start
    interval: 1m
    input_series:
      - {series: 'shadowlane_canary_stage_start_timestamp_seconds{agent="shop", instance="a"}', values: '0x10'}
      - {series: 'shadowlane_canary_share_ratio{agent="shop", instance="a"}', values: '0.05x10'}
      - {series: 'shadowlane_canary_status{agent="shop", instance="a", status="running"}', values: '1x10'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlaneCanaryUnwatched}
      - eval_time: 8m
        alertname: ShadowlaneCanaryUnwatched
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "The canary of shop serves users, and nothing is judging it"}

  - name: a hub without Redis is not missing
    interval: 1m
    input_series:
      - {series: 'shadowlane_redis_up{agent="shop", instance="a"}', values: '1 1 0x8 stale'}
      - {series: 'shadowlane_gateway_redis_up{agent="shop", instance="a"}', values: '1 1 0x8 stale'}
    alert_rule_test:
      - {eval_time: 3m, alertname: ShadowlaneRedisUnreachable}
      - eval_time: 5m
        alertname: ShadowlaneRedisUnreachable
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "A hub or gateway of shop cannot use Redis"}
      - {eval_time: 10m, alertname: ShadowlaneHubMissing}
      - eval_time: 17m
        alertname: ShadowlaneHubMissing
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "No hub of shop can be scraped"}

  - name: the jobs stop
    interval: 1m
    input_series:
      - {series: 'shadowlane_alerts_watched_timestamp_seconds{agent="shop", instance="a"}', values: '0+60x15 900x20'}
    alert_rule_test:
      - {eval_time: 15m, alertname: ShadowlaneJobsStalled}
      - eval_time: 28m
        alertname: ShadowlaneJobsStalled
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The jobs of shop are not running, so it sends no alerts"}

  - name: only a delivery that is given up counts
    interval: 1m
    input_series:
      - {series: 'shadowlane_alert_deliveries_total{agent="shop", instance="a", receiver="slack", outcome="retried"}', values: '0+1x40'}
      - {series: 'shadowlane_alert_deliveries_total{agent="shop", instance="a", receiver="slack", outcome="given_up"}', values: '0x5 1x35'}
    alert_rule_test:
      - {eval_time: 5m, alertname: ShadowlaneAlertsUndelivered}
      - eval_time: 7m
        alertname: ShadowlaneAlertsUndelivered
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, receiver: slack}
            exp_annotations: {summary: "Alerts of shop do not reach slack"}
      - {eval_time: 30m, alertname: ShadowlaneAlertsUndelivered}

  - name: sampling is no drop
    interval: 1m
    input_series:
      - {series: 'shadowlane_requests_skipped_total{agent="shop", instance="a", reason="not_sampled"}', values: '0+100x30'}
      - {series: 'shadowlane_requests_skipped_total{agent="shop", instance="a", reason="backlog_full"}', values: '0x12 5+5x17'}
    alert_rule_test:
      - {eval_time: 12m, alertname: ShadowlaneRequestsDropped}
      - eval_time: 25m
        alertname: ShadowlaneRequestsDropped
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, reason: backlog_full}
            exp_annotations: {summary: "Requests to shop are served but not compared: backlog_full"}

  - name: smoke runs are late unless paused
    interval: 1m
    input_series:
      - {series: 'shadowlane_smoke_last_run_timestamp_seconds{agent="shop", instance="a"}', values: '0x40'}
      - {series: 'shadowlane_smoke_interval_seconds{agent="shop", instance="a"}', values: '300x40'}
      - {series: 'shadowlane_paused{agent="shop", instance="a"}', values: '0x30 1x9'}
    alert_rule_test:
      - {eval_time: 15m, alertname: ShadowlaneSmokeRunsLate}
      - eval_time: 25m
        alertname: ShadowlaneSmokeRunsLate
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The smoke runs of shop have stopped"}
      - {eval_time: 35m, alertname: ShadowlaneSmokeRunsLate}

  - name: the archive of shop cannot be written
    interval: 1m
    input_series:
      - {series: 'shadowlane_archive_failing{agent="shop", instance="a"}', values: '0 1x20'}
    alert_rule_test:
      - {eval_time: 5m, alertname: ShadowlaneArchiveFailing}
      - eval_time: 15m
        alertname: ShadowlaneArchiveFailing
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The archive of shop cannot be written"}

  - name: captures of shop are not reaching the archive
    interval: 1m
    input_series:
      - {series: 'shadowlane_archive_missed_total{agent="shop", instance="a", reason="queue_full"}', values: '0x5 9x5'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlaneArchiveLosing}
      - eval_time: 8m
        alertname: ShadowlaneArchiveLosing
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "Captures of shop are not reaching the archive"}

  - name: the candidate of shop is no longer behind the wall
    interval: 1m
    input_series:
      - {series: 'shadowlane_wall_up{agent="shop", instance="a", side="candidate"}', values: '1x3 0x20'}
    alert_rule_test:
      - {eval_time: 6m, alertname: ShadowlaneWallDown}
      - eval_time: 12m
        alertname: ShadowlaneWallDown
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, side: candidate}
            exp_annotations: {summary: "The candidate of shop is no longer behind the wall"}

  - name: the verdict on v8 of shop waits for a person
    interval: 1m
    input_series:
      - {series: 'shadowlane_pass_held{agent="shop", instance="a", candidate="v8"}', values: '1x120'}
      - {series: 'shadowlane_paused{agent="shop", instance="a"}', values: '0x120'}
    alert_rule_test:
      - {eval_time: 30m, alertname: ShadowlanePassHeld}
      - eval_time: 70m
        alertname: ShadowlanePassHeld
        exp_alerts:
          - exp_labels: {agent: shop, severity: info, candidate: v8}
            exp_annotations: {summary: "The verdict on v8 of shop waits for a person"}

  - name: an untested change, while it holds the pass
    interval: 1m
    input_series:
      - {series: 'shadowlane_review_items{agent="shop", instance="a", candidate="v8", kind="untested"}', values: '1x29 0x20 1x90'}
      - {series: 'shadowlane_review_items{agent="shop", instance="b", candidate="v8", kind="untested"}', values: '1x29 0x20 1x90'}
      - {series: 'shadowlane_review_items{agent="shop", instance="a", candidate="v8", kind="answers"}', values: '1x140'}
      - {series: 'shadowlane_pass_held{agent="shop", instance="a", candidate="v8"}', values: '1x99 0x40'}
      - {series: 'shadowlane_paused{agent="shop", instance="a"}', values: '0x49 1x29 0x60'}
    alert_rule_test:
      - {eval_time: 10m, alertname: ShadowlaneUntestedChange}
      - eval_time: 20m
        alertname: ShadowlaneUntestedChange
        exp_alerts:
          - exp_labels: {agent: shop, severity: info, candidate: v8}
            exp_annotations: {summary: "v8 of shop has tool code that no replay ran"}
      - {eval_time: 48m, alertname: ShadowlaneUntestedChange}  # accepted
      - {eval_time: 78m, alertname: ShadowlaneUntestedChange}  # paused
      - {eval_time: 130m, alertname: ShadowlaneUntestedChange}  # it has failed

  - name: changed answers, while they hold the pass
    interval: 1m
    input_series:
      - {series: 'shadowlane_review_items{agent="shop", instance="a", candidate="v8", kind="answers"}', values: '1x29 0x20 1x90'}
      - {series: 'shadowlane_review_items{agent="shop", instance="b", candidate="v8", kind="answers"}', values: '1x29 0x20 1x90'}
      - {series: 'shadowlane_review_items{agent="shop", instance="a", candidate="v8", kind="untested"}', values: '1x140'}
      - {series: 'shadowlane_pass_held{agent="shop", instance="a", candidate="v8"}', values: '1x99 0x40'}
      - {series: 'shadowlane_paused{agent="shop", instance="a"}', values: '0x49 1x29 0x60'}
    alert_rule_test:
      - {eval_time: 10m, alertname: ShadowlaneAnswersChanged}
      - eval_time: 20m
        alertname: ShadowlaneAnswersChanged
        exp_alerts:
          - exp_labels: {agent: shop, severity: info, candidate: v8}
            exp_annotations: {summary: "v8 of shop answers otherwise than the primary"}
      - {eval_time: 48m, alertname: ShadowlaneAnswersChanged}  # accepted
      - {eval_time: 78m, alertname: ShadowlaneAnswersChanged}  # paused
      - {eval_time: 130m, alertname: ShadowlaneAnswersChanged}  # it has failed

  - name: follow-ups that show nothing, once they are several and the most
    interval: 1m
    input_series:
      - {series: 'shadowlane_follow_ups_total{agent="shop", instance="a", candidate="v8", side="candidate", outcome="no_history"}', values: '0x69 3x9 9x20'}
      - {series: 'shadowlane_follow_ups_total{agent="shop", instance="b", candidate="v8", side="candidate", outcome="no_history"}', values: '0x69 3x9 9x20'}
      - {series: 'shadowlane_follow_ups_total{agent="shop", instance="a", candidate="v8", side="candidate", outcome="wrote"}', values: '0x89 40x10'}
    alert_rule_test:
      - {eval_time: 75m, alertname: ShadowlaneFollowUpsFailing}  # two hubs do not make six of three
      - eval_time: 85m
        alertname: ShadowlaneFollowUpsFailing
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, candidate: v8}
            exp_annotations: {summary: "Most follow-ups to v8 of shop show nothing"}
      - {eval_time: 95m, alertname: ShadowlaneFollowUpsFailing}

  - name: a gateway or hub of shop is dropping log lines
    interval: 1m
    input_series:
      - {series: 'shadowlane_gateway_log_lines_dropped_total{agent="shop", instance="a"}', values: '0x5 9x5'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlaneLogsDropped}
      - eval_time: 8m
        alertname: ShadowlaneLogsDropped
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "A gateway or hub of shop is dropping log lines"}
