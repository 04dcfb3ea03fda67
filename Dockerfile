# docs/guides/docker.md shows how to run this image. The base must be Debian 12, or built on it.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# The packages get a layer of their own, which a change to the sources leaves cached.
COPY scripts/lib.sh scripts/
RUN bash -c 'source scripts/lib.sh && need_packages "${BUILD_PACKAGES[@]}"'
COPY . .
RUN scripts/build -DFEDAGG_EXTRAS=OFF -DFEDAGG_INSTALL=OFF

FROM ${BASE_IMAGE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates curl \
        libevent-core-2.1-7 libevent-extra-2.1-7 libevent-openssl-2.1-7 libevent-pthreads-2.1-7 \
        libjansson4 libnghttp2-14 libopenblas0-pthread libprotobuf-c1 libssl3 libxxhash0 libyaml-0-2 libzip4 zlib1g \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 fedagg \
    && useradd --uid 10001 --gid fedagg --home-dir /var/lib/fedagg --shell /usr/sbin/nologin fedagg \
    && install --directory --owner fedagg --group fedagg /etc/fedagg /var/lib/fedagg
COPY --from=build /src/build/fedagg /usr/local/bin/fedagg
COPY deploy/healthcheck /usr/local/bin/fedagg-healthcheck

USER 10001:10001
VOLUME /var/lib/fedagg
WORKDIR /var/lib/fedagg
EXPOSE 7070 7071

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD fedagg-healthcheck

ENTRYPOINT ["fedagg"]
CMD ["--help"]
