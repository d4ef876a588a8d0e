# Copy to .github/workflows/. It comments on a pull request with the plan, beside `pulumi preview`.
name: trainstack

on:
  pull_request:
    paths: [stacks/**, Pulumi.yaml, requirements.txt]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: trainstack-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  STACK: dev

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt

      - name: Plan against the base branch
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          # A whole tree, so that the old file's includes are the old ones too.
          git worktree add --detach "$RUNNER_TEMP/base" "$BASE"
          old="$RUNNER_TEMP/base/stacks/$STACK.yaml"
          [ -f "$old" ] || old=/dev/null
          trainstack plan "stacks/$STACK.yaml" --base "$old" --format markdown > "$RUNNER_TEMP/plan.md"

      - name: Post the plan
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat "$RUNNER_TEMP/plan.md" >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/plan.md"

      # Log in to the cluster here: the preview reads its jobs.
      - name: Preview
        if: github.event.pull_request.head.repo.full_name == github.repository
        uses: pulumi/actions@v6
        with:
          command: preview
          stack-name: ${{ env.STACK }}
          comment-on-pr: true
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
