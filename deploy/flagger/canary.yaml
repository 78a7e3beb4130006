# Lets Flagger send traffic and promote only on `pass`, and roll back on `fail`. Fill in both
# variables when you deploy, with Flux's postBuild.substituteFrom or envsubst.
# See docs/guides/rollout-tools.md.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: support-agent
spec:
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: support-agent
  service:
    port: 8000
  analysis:
    interval: 1m
    threshold: 5
    stepWeights: [1, 5, 25]
    webhooks:
      # Holds on `wait`. It lets `fail` through, or Flagger would never ask the rollback hook.
      - name: shadowlane-decided
        type: confirm-rollout
        url: http://shadowlane-hub.shadowlane.svc:8090/v1/hooks/flagger/decided
        timeout: 30s
        metadata:
          token: "${SHADOWLANE_TOKEN}"
          candidate: "${SHADOWLANE_VERSION}"
      # No user meets the new version without a `pass`.
      - name: shadowlane-before-traffic
        type: pre-rollout
        url: http://shadowlane-hub.shadowlane.svc:8090/v1/hooks/flagger/promote
        timeout: 30s
        metadata:
          token: "${SHADOWLANE_TOKEN}"
          candidate: "${SHADOWLANE_VERSION}"
      - name: shadowlane-before-promotion
        type: confirm-promotion
        url: http://shadowlane-hub.shadowlane.svc:8090/v1/hooks/flagger/promote
        timeout: 30s
        metadata:
          token: "${SHADOWLANE_TOKEN}"
          candidate: "${SHADOWLANE_VERSION}"
      # Flagger rolls back when this hook succeeds.
      - name: shadowlane-rollback
        type: rollback
        url: http://shadowlane-hub.shadowlane.svc:8090/v1/hooks/flagger/rollback
        timeout: 30s
        metadata:
          token: "${SHADOWLANE_TOKEN}"
          candidate: "${SHADOWLANE_VERSION}"
