# deckhand is static and needs nothing from the base, so BASE=scratch works. The default has glibc and zlib for
# the sake of awsirsa pods, which run the AWS CLI inside this image.
ARG BASE=debian:12-slim
# FILES=prebuilt takes dist/rootfs from `make rootfs`, in place of compiling here.
ARG FILES=compiled

FROM rust:1.95-bookworm AS compiled
WORKDIR /src
COPY . .
RUN make rootfs

FROM scratch AS prebuilt
COPY dist/rootfs /src/dist/rootfs

FROM ${FILES} AS files

FROM ${BASE}
COPY --from=files /src/dist/rootfs /
ENV PATH=/usr/local/bin:/usr/bin:/bin
# A number, so that the kubelet can check runAsNonRoot. It is the one that Open Cluster Management's images use.
USER 10001
# Arguments may start with a role, or with the executable that an upstream pod spec names.
ENTRYPOINT ["/deckhand"]
