# The conformance suite, on each system's own wall.
name: conformance

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    name: ${{ matrix.test }} on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-latest
            test: TestSeatbelt
          - os: windows-latest
            test: TestAppContainer
          # AppArmor is left to withhold user namespaces, as it does for a user.
          - os: ubuntu-24.04
            test: TestLandlock
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      CGO_ENABLED: "0"
      # A test that would be skipped fails instead.
      HUTCH_TEST_REQUIRE: "1"
      # Without namespaces the tests cannot have a network of their own. These use only loopback.
      HUTCH_TEST_STAGE: ready
      SUITE: ${{ matrix.test }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Run the suite
        run: |
          go test -count=1 -timeout 25m -v -run "^$SUITE\$" ./internal/backendtest | tee conformance.log
          # go test also passes when no test has that name.
          grep -q "^--- PASS: $SUITE " conformance.log
