# A tag such as v0.1.0 publishes both images, the chart, the packages and the wheels.
#
# The repository's variable REGISTRY says where, as HOST/OWNER. The secrets REGISTRY_USER and
# REGISTRY_TOKEN are needed only if that is not GitHub's own registry.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: There is a registry, and the tag is the source's version
        run: |
          : "${REGISTRY:?set this repository variable to HOST/OWNER}"
          grep -F "project(Weft VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
          grep -Fx "version: ${GITHUB_REF_NAME#v}" deploy/helm/weft/Chart.yaml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" deploy/helm/weft/Chart.yaml

  image:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {device: cuda, suffix: ""}
          - {device: cpu, suffix: -cpu}
    env:
      DEVICE: ${{ matrix.device }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          image=$REGISTRY/weft:${GITHUB_REF_NAME#v}$SUFFIX
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          docker build --build-arg DEVICE --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker build --build-arg DEVICE --target packages --output dist .
      - name: The image answers a request
        run: |
          docker run --detach --name weft --read-only --volume "$PWD/tests/fixtures/models:/models:ro" \
            "$IMAGE" serve /models/llama-gptq
          docker exec weft weft generate --wait 60 --max-tokens 8 "The old man said"
          docker stop weft
      - name: The wheel answers a request, on a system with no compiler
        run: |
          docker run --detach --name wheel --init --volume "$PWD/dist:/dist:ro" \
            --volume "$PWD/tests/fixtures/models:/models:ro" python:3.12-slim sleep infinity
          docker exec wheel pip install --only-binary :all: /"$(echo dist/weft_"$DEVICE"-*.whl)"
          docker exec --detach wheel weft serve /models/llama-gptq
          docker exec wheel weft generate --wait 60 --max-tokens 8 "The old man said"
          docker exec wheel python -c 'import weft; assert weft.Client().generate("The old man said", max_tokens=8).token_ids'
          docker stop wheel
      - name: Keep one of the two builds' wheels of the client
        if: matrix.device != 'cpu'
        run: rm dist/weft_client-*.whl
      - name: Push
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.device }}
          path: dist

  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: packages-*
          merge-multiple: true
          path: dist
      - name: Push the chart
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          sed -i "s|^  repository: \"\"|  repository: $REGISTRY/weft|" deploy/helm/weft/values.yaml
          helm package deploy/helm/weft --destination dist
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$TOKEN"
          helm push dist/*.tgz "oci://$REGISTRY/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
