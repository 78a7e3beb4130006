# Backtests a pull request's branch against its base, posts the table, and succeeds only on `pass`.
# Copy it to .github/workflows/, and adapt the install step and `env`. See docs/guides/backtest.md.
name: Shadowlane backtest

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: backtest-${{ github.event.pull_request.number }}

env:
  COMMAND: uvicorn agent:app --port {port}
  # From `shadowlane archive freeze`. Fetch it in a step of its own, or leave out --from and give
  # the job credentials for an archive in S3.
  WINDOW: week.frozen
  BUDGET: 5usd

jobs:
  backtest:
    runs-on: ubuntu-latest
    steps:
      # A fork's code must not see users' requests. The job fails, since a skipped one counts as a
      # success for a required check.
      - name: Refuse a fork
        env:
          HEAD_REPOSITORY: ${{ github.event.pull_request.head.repo.full_name }}
        run: |
          if [ "$HEAD_REPOSITORY" != "$GITHUB_REPOSITORY" ]; then
            echo "::error::A fork is not backtested. Review it, and push it to a branch here."
            exit 1
          fi
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the agent and Shadowlane
        run: pip install -r requirements.txt
      - name: Keep the control's replays, which are encrypted, and the count of uses
        uses: actions/cache/restore@v4
        with:
          path: .shadowlane/backtests
          key: backtests-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: backtests-
      - name: Backtest
        id: backtest
        env:
          SHADOWLANE_ARCHIVE_KEY: ${{ secrets.SHADOWLANE_ARCHIVE_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        # HEAD is the branch as it would be once merged.
        run: |
          status=0
          shadowlane backtest --from "$WINDOW" --command "$COMMAND" --budget "$BUDGET" \
            --ref HEAD --control-ref "$BASE" --format markdown > report.md || status=$?
          cat report.md >> "$GITHUB_STEP_SUMMARY"
          echo "status=$status" >> "$GITHUB_OUTPUT"
      - uses: actions/cache/save@v4
        with:
          path: .shadowlane/backtests
          key: backtests-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Post the table
        # Status 2 means that there is no table: bad usage, or an agent that did not start.
        if: steps.backtest.outputs.status != '2'
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: gh pr comment "$PULL_REQUEST" --body-file report.md
      - name: Succeed only on a pass
        env:
          STATUS: ${{ steps.backtest.outputs.status }}
        run: exit "$STATUS"
