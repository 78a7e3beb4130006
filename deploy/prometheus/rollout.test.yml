# promtool test rules deploy/prometheus/rollout.test.yml
rule_files: [rollout.rules.yml]
evaluation_interval: 1m

tests:
  - name: two hubs make one alert of a fail
    interval: 1m
    input_series:
      - {series: 'shadowlane_verdict{agent="shop", instance="a", primary="v7", candidate="v8", verdict="fail"}', values: '0 0 1'}
      - {series: 'shadowlane_verdict{agent="shop", instance="b", primary="v7", candidate="v8", verdict="fail"}', values: '0 0 1'}
      - {series: 'shadowlane_verdict{agent="shop", instance="a", primary="v7", candidate="v8", verdict="wait"}', values: '1 1 0'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneVerdict}
      - eval_time: 2m
        alertname: ShadowlaneVerdict
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical, primary: v7, candidate: v8}
            exp_annotations: {summary: "v8 of shop fails the gate"}

  - name: a finding on a write
    interval: 1m
    input_series:
      - {series: 'shadowlane_alerts_firing{agent="shop", instance="a", kind="write_finding"}', values: '0 3'}
      - {series: 'shadowlane_alerts_firing{agent="shop", instance="a", kind="verdict"}', values: '1 1'}
    alert_rule_test:
      - {eval_time: 0m, alertname: ShadowlaneWriteFinding}
      - eval_time: 1m
        alertname: ShadowlaneWriteFinding
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The candidate of shop has a new finding on a write"}

  - name: a blocked side effect whose series begins at one
    interval: 1m
    input_series:
      - {series: 'shadowlane_blocked_side_effects_total{agent="shop", instance="a", primary="v7", candidate="v8", kind="http"}', values: '0x3'}
      - {series: 'shadowlane_blocked_side_effects_total{agent="shop", instance="a", primary="v7", candidate="v8", kind="smtp"}', values: '_ _ 1'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneBlockedSideEffect}
      - eval_time: 2m
        alertname: ShadowlaneBlockedSideEffect
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, candidate: v8, kind: smtp}
            exp_annotations: {summary: "A shadow run of shop tried a side effect: smtp"}

  - name: two hubs do not double the spend
    interval: 1m
    input_series:
      - {series: 'shadowlane_budget_spent_tokens{agent="shop", instance="a"}', values: '600 1000'}
      - {series: 'shadowlane_budget_spent_tokens{agent="shop", instance="b"}', values: '600 1000'}
      - {series: 'shadowlane_budget_tokens{agent="shop", instance="a"}', values: '1000 1000'}
    alert_rule_test:
      - {eval_time: 0m, alertname: ShadowlaneBudgetSpent}
      - eval_time: 1m
        alertname: ShadowlaneBudgetSpent
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The replay budget of shop is spent"}

  - name: no workers, then an old backlog
    interval: 1m
    input_series:
      - {series: 'shadowlane_workers{agent="shop", instance="a"}', values: '0x7 2x22'}
      - {series: 'shadowlane_oldest_pending_seconds{agent="shop", instance="a"}', values: '0x14 400x15'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlanePipelineStalled}
      - eval_time: 6m
        alertname: ShadowlanePipelineStalled
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "Shadowing of shop has stalled"}
      - {eval_time: 12m, alertname: ShadowlanePipelineStalled}
      - eval_time: 22m
        alertname: ShadowlanePipelineStalled
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "Shadowing of shop has stalled"}

  - name: a candidate may be away during a pause
    interval: 1m
    input_series:
      - {series: 'shadowlane_agent_up{agent="shop", instance="a", side="candidate"}', values: '0x20'}
      - {series: 'shadowlane_paused{agent="shop", instance="a"}', values: '1x9 0x10'}
    alert_rule_test:
      - {eval_time: 9m, alertname: ShadowlanePipelineStalled}
      - eval_time: 16m
        alertname: ShadowlanePipelineStalled
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "Shadowing of shop has stalled"}

  - name: a rollback fires for an hour
    interval: 1m
    input_series:
      - {series: 'shadowlane_canary_transitions_total{agent="shop", instance="a", action="rollback"}', values: '3x4 4x70'}
      - {series: 'shadowlane_canary_transitions_total{agent="shop", instance="a", action="advance"}', values: '0+1x75'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlaneCanaryRollback}
      - eval_time: 6m
        alertname: ShadowlaneCanaryRollback
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "The canary of shop was rolled back"}
      - {eval_time: 70m, alertname: ShadowlaneCanaryRollback}

  - name: a canary that has died
    interval: 1m
    input_series:
      - {series: 'shadowlane_canary_problem{agent="shop", instance="a"}', values: '0 0 1x5'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneCanaryProblem}
      - eval_time: 4m
        alertname: ShadowlaneCanaryProblem
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "The canary of shop is not doing what its status says"}

  - name: a canary whose writes are suspect
    interval: 1m
    input_series:
      - {series: 'shadowlane_canary_suspect_writes{agent="shop", instance="a"}', values: '0 0 1x5'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneCanarySuspect}
      - eval_time: 3m
        alertname: ShadowlaneCanarySuspect
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning}
            exp_annotations: {summary: "The canary of shop may be making wrong writes"}

  - name: low scores
    interval: 1m
    input_series:
      - {series: 'shadowlane_judge_low_quality{agent="shop", instance="a", side="candidate", criterion="tone"}', values: '0 1x9'}
    alert_rule_test:
      - {eval_time: 4m, alertname: ShadowlaneLowQuality}
      - eval_time: 7m
        alertname: ShadowlaneLowQuality
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, side: candidate, criterion: tone}
            exp_annotations: {summary: "The candidate of shop scores low on tone"}

  - name: one failed smoke run is let go
    interval: 1m
    input_series:
      - {series: 'shadowlane_smoke_consecutive_failures{agent="shop", instance="a", case="refund"}', values: '1 2'}
      - {series: 'shadowlane_smoke_consecutive_failures{agent="shop", instance="b", case="refund"}', values: '1 2'}
    alert_rule_test:
      - {eval_time: 0m, alertname: ShadowlaneSmokeFailed}
      - eval_time: 1m
        alertname: ShadowlaneSmokeFailed
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, case: refund}
            exp_annotations: {summary: "The smoke case refund of shop keeps failing"}

  - name: a tool of shop is uncovered, so replays have stopped
    interval: 1m
    input_series:
      - {series: 'shadowlane_uncovered_tools{agent="shop", instance="a"}', values: '0 0 1'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneUncoveredTool}
      - eval_time: 2m
        alertname: ShadowlaneUncoveredTool
        exp_alerts:
          - exp_labels: {agent: shop, severity: critical}
            exp_annotations: {summary: "A tool of shop is uncovered, so replays have stopped"}

  - name: the wall refused the candidate of shop a connection
    interval: 1m
    input_series:
      - {series: 'shadowlane_wall_refusals{agent="shop", instance="a", side="candidate", kind="connection"}', values: '0 0 1'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShadowlaneWallRefused}
      - eval_time: 2m
        alertname: ShadowlaneWallRefused
        exp_alerts:
          - exp_labels: {agent: shop, severity: warning, side: candidate, kind: connection}
            exp_annotations: {summary: "The wall refused the candidate of shop a connection"}
