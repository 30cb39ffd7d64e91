name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm
      # Tests orphan processes, which only an init reaps. SGLang needs more than 64 MB of /dev/shm.
      options: --init --shm-size=2g
    env:
      PIP_NO_CACHE_DIR: "1" # the runner's disk has little room for a second copy of CUDA
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        # The upgrade tests read the last release from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, generate-run-shell: false}
      - run: .ci/run

  cluster:
    runs-on: ubuntu-24.04
    env:
      PIP_NO_CACHE_DIR: "1"
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Make room for the development environment and the images
        run: >-
          sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/lib/jvm /usr/local/lib/android
          /usr/local/.ghcup /usr/local/share/powershell /opt/hostedtoolcache/CodeQL
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, generate-run-shell: false}
      - uses: helm/kind-action@v1
        with: {cluster_name: e2e}
      - name: Let the tests reach Services by their addresses
        run: |
          node=$(kubectl get nodes -o jsonpath='{.items[0].status.addresses[?(@.type=="InternalIP")].address}')
          sudo ip route add 10.96.0.0/16 via "$node"
      - run: KUBECONFIG=$HOME/.kube/config make e2e

  version:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Check that the tag is the package's version
        run: |
          if ! grep -qxF "__version__ = \"${GITHUB_REF_NAME#v}\"" runtime/src/omnipipe/__init__.py; then
            echo "::error::$GITHUB_REF_NAME is not the version in runtime/src/omnipipe/__init__.py"
            exit 1
          fi
      - id: names
        run: echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  images:
    needs: [checks, cluster, version]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions: {contents: read, packages: write}
    strategy:
      fail-fast: false
      matrix:
        image: [operator, preprocessor, thinker-cpu, thinker]
    env:
      REGISTRY: ${{ needs.version.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Make room for SGLang's image
        if: matrix.image == 'thinker'
        run: >-
          sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/lib/jvm /usr/local/lib/android
          /usr/local/.ghcup /usr/local/share/powershell /opt/hostedtoolcache
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Build and push
        run: >-
          images/build --push ${{ matrix.image }} --
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"

  # Last, so that a published chart never names a missing image.
  chart:
    needs: [images, version]
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    env:
      REGISTRY: ${{ needs.version.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: make chart
      - run: helm push dist/omnipipe-*.tgz "oci://$REGISTRY/charts"
