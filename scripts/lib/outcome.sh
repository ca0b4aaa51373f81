# shellcheck shell=bash
# The ways in which a test script ends early.

fail() {
  echo "failed: $*" >&2
  exit 1
}

# A missing prerequisite skips the test, but for CI, where all must run.
cannot_run() {
  [[ ${CI:-} != true ]] || fail "cannot run: $*"
  echo "cannot run: $*" >&2
  exit 77
}
