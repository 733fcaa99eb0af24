name: Release

on:
  push:
    tags: ['v[0-9]*']

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # AlmaLinux 8 has glibc 2.28, so its builds run on that and on any later one.
          - { runner: ubuntu-24.04, container: 'almalinux:8' }
          - { runner: ubuntu-24.04-arm, container: 'almalinux:8' }
          - { runner: macos-15-intel }
          - { runner: macos-15 }
          - { runner: windows-2025 }
          - { runner: windows-11-arm }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    steps:
      - if: matrix.container
        run: dnf install -y gcc git-core gzip tar
      - uses: actions/checkout@v5
      - name: Check that the tag is the workspace's version
        run: grep -xF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # This installs rustup where it is missing, and then what rust-toolchain.toml asks for.
      - uses: actions-rust-lang/setup-rust-toolchain@v1
        with:
          cache: false
          rustflags: ''
      - run: .ci/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/archives/*.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: archives
          merge-multiple: true
      - name: Attach the archives to a release, with the changelog's section as its notes
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { inside = $2 == version; next } inside' CHANGELOG.md >notes.md
          test -s notes.md
          (cd archives && sha256sum -- *.tar.gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md archives/*
