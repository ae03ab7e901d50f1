# Works the open issues labelled `loopwright` into draft pull requests, each night.
#
# THIS WORKFLOW HAS NEVER BEEN RUN. It passes actionlint, and a test checks that its commands and flags exist.
#
# Copy it to .github/workflows/, and then, in the repository's settings:
#   1. Add the secret ANTHROPIC_API_KEY.
#   2. Add the variable LOOPWRIGHT_PACKAGE: loopwright's git URL and a commit, as git+https://HOST/PATH@COMMIT.
#   3. Under Actions > General, allow GitHub Actions to create pull requests.
#
# The label is what spends money, so let no issue template apply it. An issue is skipped once it has a pull
# request. One that fails is tried again each night, until you remove its label.
#
# A pull request opened with the job's own token does not start your CI by itself, and cannot change a workflow
# file. For either, add the secret BACKLOG_TOKEN: a token that may write contents and pull requests, and read
# issues. For workflow files, it must be allowed to write workflows too.
name: Backlog

on:
  schedule:
    - cron: "23 1 * * *" # UTC. GitHub is busiest on the hour, and may drop a run then.
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  issues: read

# Two runners share no store, so each would buy the same issues.
concurrency:
  group: loopwright-backlog
  cancel-in-progress: false

jobs:
  backlog:
    runs-on: ubuntu-24.04
    timeout-minutes: 330 # A hosted runner stops at 360.
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Commit messages follow the style of the history.
          persist-credentials: false

      - name: Let the sandbox start
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install loopwright
        env:
          PACKAGE: ${{ vars.LOOPWRIGHT_PACKAGE }}
        run: |
          pipx install "${PACKAGE:?Add the variable LOOPWRIGHT_PACKAGE.}"
          git config --global user.name "github-actions[bot]"
          git config --global user.email "41898282+github-actions[bot]@users.noreply.github.com"

      # Set up your language's version here, as in your CI. loopwright installs the project's dependencies,
      # and takes its checks from loopwright.toml, or else runs its evident tests.

      - name: Work through the backlog
        timeout-minutes: 300
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GITHUB_TOKEN: ${{ secrets.BACKLOG_TOKEN || github.token }}
          # Nobody is here to approve anything, so a task that asks must not hold the runner.
          LOOPWRIGHT_APPROVAL_TIMEOUT: 30s
          LOOPWRIGHT_MAX_WAIT: 30m
        run: |
          # What a run learns would be lost with the runner.
          loopwright backlog --issues loopwright --pr --no-learn --id nightly --detach \
            --budget 20 --task-budget 5 --parallel 2 --timeout 4h
          # The stack dies with the job, so stay until the backlog ends. Exit code 3 means that it waits.
          until loopwright wait nightly; do
            [ $? -eq 3 ] || exit 1
            sleep 30
          done

      - name: Sum it up
        if: ${{ !cancelled() }}
        run: |
          # Indented, it is shown as code: it quotes issues and models.
          loopwright status nightly | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY" || true
