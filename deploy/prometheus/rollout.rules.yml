# What the jobs send to `alerts.receivers`, for those who route every alert through Prometheus.
# Use one or the other. docs/guides/operations.md says what to do about each.
groups:
  - name: shadowlane-rollout
    rules:
      - alert: ShadowlaneVerdict
        expr: max by (agent, primary, candidate) (shadowlane_verdict{verdict="fail"}) == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.candidate }} of {{ $labels.agent }} fails the gate"}

      - alert: ShadowlaneWriteFinding
        expr: max by (agent) (shadowlane_alerts_firing{kind="write_finding"}) > 0
        labels: {severity: warning}
        annotations: {summary: "The candidate of {{ $labels.agent }} has a new finding on a write"}

      - alert: ShadowlaneBlockedSideEffect
        expr: max by (agent, candidate, kind) (shadowlane_blocked_side_effects_total) > 0
        labels: {severity: warning}
        annotations: {summary: "A shadow run of {{ $labels.agent }} tried a side effect: {{ $labels.kind }}"}

      - alert: ShadowlaneBudgetSpent
        expr: max by (agent) (shadowlane_budget_spent_tokens) >= max by (agent) (shadowlane_budget_tokens)
        labels: {severity: warning}
        annotations: {summary: "The replay budget of {{ $labels.agent }} is spent"}

      - alert: ShadowlanePipelineStalled
        expr: |
          max by (agent) (shadowlane_workers) == 0
          or max by (agent) (shadowlane_oldest_pending_seconds) > 300
          or (
            min by (agent) (shadowlane_agent_up{side!="primary"}) == 0
            unless on (agent) max by (agent) (shadowlane_paused) == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Shadowing of {{ $labels.agent }} has stalled"}

      - alert: ShadowlaneCanaryRollback
        expr: max by (agent) (increase(shadowlane_canary_transitions_total{action="rollback"}[1h])) > 0
        labels: {severity: critical}
        annotations: {summary: "The canary of {{ $labels.agent }} was rolled back"}

      - alert: ShadowlaneCanaryProblem
        expr: max by (agent) (shadowlane_canary_problem) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The canary of {{ $labels.agent }} is not doing what its status says"}

      - alert: ShadowlaneCanarySuspect
        expr: max by (agent) (shadowlane_canary_suspect_writes) > 0
        labels: {severity: warning}
        annotations: {summary: "The canary of {{ $labels.agent }} may be making wrong writes"}

      - alert: ShadowlaneLowQuality
        expr: max by (agent, side, criterion) (shadowlane_judge_low_quality) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.side }} of {{ $labels.agent }} scores low on {{ $labels.criterion }}"}

      - alert: ShadowlaneSmokeFailed
        expr: max by (agent, case) (shadowlane_smoke_consecutive_failures) >= 2
        labels: {severity: warning}
        annotations: {summary: "The smoke case {{ $labels.case }} of {{ $labels.agent }} keeps failing"}

      - alert: ShadowlaneUncoveredTool
        expr: max by (agent) (shadowlane_uncovered_tools) > 0
        labels: {severity: critical}
        annotations: {summary: "A tool of {{ $labels.agent }} is uncovered, so replays have stopped"}

      - alert: ShadowlaneWallRefused
        expr: max by (agent, side, kind) (shadowlane_wall_refusals{kind="connection"}) > 0
        labels: {severity: warning}
        annotations: {summary: "The wall refused the {{ $labels.side }} of {{ $labels.agent }} a connection"}
