name: Treadle review
description: Reviews a pull request for bugs, security faults and missing tests, and comments on it.

inputs:
  target:
    description: A pull request's number or URL, a commit or a range. By default, the pull request of the event.
    default: ${{ github.event.pull_request.number }}
  model:
    description: As for --model. Its key goes in the step's env.
  fail-on:
    description: The least severity that fails the step. One of critical, high, medium, low and never.
    default: high
  comment:
    description: Whether to comment on the pull request. Set it to false for a commit or a range.
    default: "true"
  sarif-file:
    description: Where to write the findings as SARIF.
  exclude:
    description: Globs of files to leave out, one a line.
  focus:
    description: What the reviewers should know, or look at most.
  max-budget-usd:
    description: The most that the review may cost.
  settings:
    description: Treadle's settings, as JSON or a file.
  github-token:
    description: Reads the pull request, and comments on it.
    default: ${{ github.token }}

outputs:
  exit-code:
    description: 0 passed, 1 a finding reaches fail-on, 2 bad usage, 3 failed or incomplete.
    value: ${{ steps.review.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install Treadle
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # -I keeps Python from importing the checkout's files.
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/treadle"
        "$RUNNER_TEMP/treadle/bin/python" -I -m pip install --quiet "${GITHUB_ACTION_PATH}[search]"

    - id: review
      name: Review
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.github-token }}
        REVIEW_TARGET: ${{ inputs.target }}
        REVIEW_MODEL: ${{ inputs.model }}
        REVIEW_FAIL_ON: ${{ inputs.fail-on }}
        REVIEW_COMMENT: ${{ inputs.comment }}
        REVIEW_SARIF_FILE: ${{ inputs.sarif-file }}
        REVIEW_EXCLUDE: ${{ inputs.exclude }}
        REVIEW_FOCUS: ${{ inputs.focus }}
        REVIEW_MAX_BUDGET_USD: ${{ inputs.max-budget-usd }}
        REVIEW_SETTINGS: ${{ inputs.settings }}
      run: |
        if [[ -z $REVIEW_TARGET ]]; then
          echo "::error::This event has no pull request. Set the input target."
          exit 2
        fi
        flags=("--fail-on=$REVIEW_FAIL_ON")
        case $REVIEW_COMMENT in
          true) flags+=(--comment) ;;
          false) ;;
          *) echo "::error::The input comment must be true or false."; exit 2 ;;
        esac
        [[ -z $REVIEW_MODEL ]] || flags+=("--model=$REVIEW_MODEL")
        [[ -z $REVIEW_SARIF_FILE ]] || flags+=(--output-format=sarif "--output=$REVIEW_SARIF_FILE")
        [[ -z $REVIEW_FOCUS ]] || flags+=("--focus=$REVIEW_FOCUS")
        [[ -z $REVIEW_MAX_BUDGET_USD ]] || flags+=("--max-budget-usd=$REVIEW_MAX_BUDGET_USD")
        [[ -z $REVIEW_SETTINGS ]] || flags+=("--settings=$REVIEW_SETTINGS")
        while read -r glob; do
          [[ -z $glob ]] || flags+=("--exclude=$glob")
        done <<< "$REVIEW_EXCLUDE"

        # The runner would obey a line of the report that starts with two colons.
        resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$resume"
        code=0
        "$RUNNER_TEMP/treadle/bin/treadle" review "${flags[@]}" -- "$REVIEW_TARGET" 2>&1 || code=$?
        echo "::$resume::"
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        exit "$code"
