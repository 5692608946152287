name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    # For nvcc: the CUDA back end runs in the simulator, so no GPU is needed.
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # buf compares the protos with their earlier versions.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # The scripts install grpcurl and the programs of Kubernetes with it.
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/huggingface
            ~/.cache/weft
          key: weft-${{ github.sha }}
          restore-keys: weft-
      - run: .ci/run
