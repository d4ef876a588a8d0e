name: trainstack review
description: >-
  Comment on a pull request with all that it changes in some cluster files.
  Where an earlier step has put a file's context into the kubeconfig, with the reading rights,
  the comment is made against that cluster. Otherwise it counts every job as unfinished, and says so.

inputs:
  file:
    description: The cluster file, such as stacks/prod.yaml. Several, one to a line, share one comment
    required: true
  token:
    description: A token that may write comments on pull requests
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    # The project's own trainstack, so that the review is by the release that `pulumi up` will run.
    - shell: bash
      env:
        FILE: ${{ inputs.file }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        if ! command -v trainstack > /dev/null; then
          echo "::error::Install trainstack in an earlier step: pip install -r requirements.txt"
          exit 2
        fi
        files=()
        while IFS=$' \t\r' read -r file; do
          if [ -n "$file" ]; then files+=("$file"); fi
        done <<< "$FILE"
        trainstack comment -- "${files[@]}"
