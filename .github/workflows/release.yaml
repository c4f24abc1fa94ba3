name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  TAG: ${{ github.ref_name }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          # No test runs on arm64.
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      PLATFORM: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make rootfs
      - name: Check that the tag is the crate's version
        run: test "$(dist/rootfs/deckhand --version)" = "deckhand ${TAG#v}"
      - uses: docker/login-action@v3
        with: {registry: ghcr.io, username: "${{ github.actor }}", password: "${{ github.token }}"}
      - name: Push this architecture's image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$TAG-$PLATFORM
          docker build --build-arg FILES=prebuilt --provenance=false --tag "$image" .
          docker push "$image"
      - run: tar -czf "deckhand-$TAG-linux-$PLATFORM.tar.gz" LICENSE -C dist/rootfs deckhand
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.arch }}", path: "deckhand-*.tar.gz"}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: docker/login-action@v3
        with: {registry: ghcr.io, username: "${{ github.actor }}", password: "${{ github.token }}"}
      - name: Join the images, and package a chart that points at them
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker buildx imagetools create --tag "$image:$TAG" "$image:$TAG-amd64" "$image:$TAG-arm64"
          yq --inplace ".image.repository = \"$image\"" charts/deckhand/values.yaml
          helm package charts/deckhand --version "${TAG#v}" --app-version "$TAG" --destination dist
      - name: Publish
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- deckhand-* >SHA256SUMS
          gh release create "$TAG" --generate-notes --notes "The arm64 binary and image are untested." -- *
