name: trainstack review
description: Comment on a pull request with all that it changes in a cluster file

inputs:
  file:
    description: The cluster file, such as stacks/prod.yaml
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
        trainstack comment -- "$FILE"
