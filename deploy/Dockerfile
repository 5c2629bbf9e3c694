# hutchd, and the hutch that is both its keepers and the guest of each pod. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t registry.example.com/hutch:1 .
ARG GO_IMAGE=golang:1.26
FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -ldflags=-s -o /out/usr/local/bin/ ./cmd/hutch ./cmd/hutchd
# The gate verifies the hosts whose TLS it opens, so it needs the roots.
RUN mkdir -p /out/etc/ssl/certs /out/home/hutch /out/tmp \
 && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ \
 && chown 65532:65532 /out/home/hutch \
 && chmod 1777 /out/tmp \
 && echo 'hutch:x:65532:65532::/home/hutch:/sbin/nologin' >/out/etc/passwd

FROM scratch
COPY --from=build /out /
ENV PATH=/usr/local/bin HOME=/home/hutch
USER 65532:65532
EXPOSE 8790
ENTRYPOINT ["hutchd"]
