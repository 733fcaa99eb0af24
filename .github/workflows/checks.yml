name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      # With no name, this installs what rust-toolchain.toml asks for.
      - run: rustup toolchain install --no-self-update
      - run: cargo test --locked --no-fail-fast

  all:
    runs-on: ubuntu-24.04
    # .ci/run needs Debian 12, root and rustup.
    container:
      image: rust:bookworm
      options: --init
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The `packages` stage has Cargo clone the checkout, which must not be shallow.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      # Git refuses a checkout that belongs to another user, here the runner's.
      - run: chown -R root .
      - run: rustup toolchain install --no-self-update
      - run: .ci/run
