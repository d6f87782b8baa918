name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  dev:
    name: ./dev ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:12
      # The tests make network namespaces and images. Zombies need an init.
      options: --privileged --init
    strategy:
      fail-fast: false
      matrix:
        # What `.ci/run --all` runs, side by side, and each week the longest checks.
        command: >-
          ${{ fromJSON(github.event_name == 'schedule'
            && '["soak", "test-bare"]'
            || '["test", "test-oldest", "test-deployment", "lint", "sanitize", "fuzz", "soak --minutes 0.5"]') }}
    env:
      XDG_CACHE_HOME: /cache
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - uses: actions/cache@v4
        with:
          path: |
            /cache/ccache
            /cache/feedline/tidy
          key: ${{ matrix.command }}-${{ github.sha }}
          restore-keys: ${{ matrix.command }}-
      - if: matrix.command == 'test' || matrix.command == 'test-deployment'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./dev ${{ matrix.command }}
