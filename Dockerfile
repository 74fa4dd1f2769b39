# The build stage runs on the builder's own CPU and cross-compiles, so no emulator is needed.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
RUN apt-get update && apt-get install -y --no-install-recommends libcap2-bin
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOARCH=$TARGETARCH deploy/build.sh /rootfs/usr/local/bin && deploy/image/rootfs.sh /rootfs

FROM scratch
LABEL org.opencontainers.image.title="dnsguard" \
      org.opencontainers.image.description="The DNS resolver for pods that run AI agents"
COPY --from=build /rootfs/ /
ENV PATH=/usr/local/bin
# The fence exempts the guard's user, so it is one that an agent's image is unlikely to have.
USER 10053:10053
WORKDIR /etc/dnsguard
EXPOSE 1053/udp 1053/tcp
ENTRYPOINT ["/usr/local/bin/dnsguard"]
CMD ["-conf", "/etc/dnsguard/Corefile"]
