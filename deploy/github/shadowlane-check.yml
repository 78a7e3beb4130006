# Waits for the verdict on one version, posts the report, and succeeds only on `pass`.
# Copy it to .github/workflows/ and call it once the candidate is deployed. See docs/guides/rollout-tools.md.
name: Shadowlane verdict

on:
  workflow_call:
    inputs:
      hub:
        description: The hub's URL.
        type: string
        required: true
      candidate:
        description: The candidate's SHADOWLANE_VERSION.
        type: string
        required: true
      package:
        description: Where pip finds Shadowlane, such as a git URL or a wheel's.
        type: string
        required: true
      wait:
        description: How long to wait for a pass or a fail. A hosted job ends after six hours.
        type: string
        default: 1h
      runs-on:
        description: A runner that can reach the hub.
        type: string
        default: ubuntu-latest
    secrets:
      token:
        description: SHADOWLANE_TOKEN.
        required: true

permissions:
  pull-requests: write

jobs:
  verdict:
    runs-on: ${{ inputs.runs-on }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Shadowlane
        env:
          PACKAGE: ${{ inputs.package }}
        run: pip install "$PACKAGE"
      - name: Wait for the verdict
        id: check
        env:
          SHADOWLANE_HUB: ${{ inputs.hub }}
          SHADOWLANE_TOKEN: ${{ secrets.token }}
          CANDIDATE: ${{ inputs.candidate }}
          WAIT: ${{ inputs.wait }}
        run: |
          status=0
          shadowlane check --candidate "$CANDIDATE" --wait "$WAIT" --format markdown \
            > report.md || status=$?
          cat report.md >> "$GITHUB_STEP_SUMMARY"
          echo "status=$status" >> "$GITHUB_OUTPUT"
      - name: Post the report
        # Status 2 means that there is no report: bad usage, or no hub.
        if: github.event.pull_request.number && steps.check.outputs.status != '2'
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: gh pr comment "$PULL_REQUEST" --body-file report.md
      - name: Succeed only on a pass
        env:
          STATUS: ${{ steps.check.outputs.status }}
        run: exit "$STATUS"
