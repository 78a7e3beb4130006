# Holds a Rollout until Shadowlane's verdict on one version is in. See docs/guides/rollout-tools.md.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: shadowlane-verdict
spec:
  args:
    # The SHADOWLANE_VERSION being rolled out. For any other version the hub answers `wait`.
    - name: candidate
    - name: hub
      value: http://shadowlane-hub.shadowlane.svc:8090
    - name: token
      valueFrom:
        secretKeyRef:
          name: shadowlane
          key: SHADOWLANE_TOKEN
  metrics:
    - name: verdict
      interval: 5m
      count: 576 # two days
      successCondition: result == "pass"
      failureCondition: result == "fail"
      failureLimit: 0
      # The first `pass` ends the run. Without this, so would reaching `count` with none.
      consecutiveSuccessLimit: 1
      # `wait` meets neither condition, so it is inconclusive, and by default the first one would
      # pause the Rollout. One less than `count` pauses it only when time is up.
      inconclusiveLimit: 575
      # The hub is unreachable or refuses the token.
      consecutiveErrorLimit: 12
      provider:
        web:
          url: "{{args.hub}}/v1/verdict?candidate={{args.candidate}}"
          timeoutSeconds: 30
          headers:
            - key: Authorization
              value: "Bearer {{args.token}}"
          jsonPath: "{$.verdict}"
