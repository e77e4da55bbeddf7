# docs/containers.md says how to build and run this.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY . /src
RUN python3 -m venv /opt/streamd && /opt/streamd/bin/pip install --no-cache-dir '/src[aws]'

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /var/lib/streamd --no-create-home streamd \
    && install -d -m 700 -o streamd -g streamd /var/lib/streamd
COPY --from=build /opt/streamd /opt/streamd
ENV PATH=/opt/streamd/bin:$PATH \
    STREAMD_HOME=/var/lib/streamd \
    NUMBA_CACHE_DIR=/var/lib/streamd/cache/numba
USER 10001:10001
WORKDIR /var/lib/streamd
VOLUME /var/lib/streamd
# The first start compiles kernels, and one after an upgrade may have voiceprints to rebuild.
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["streamd", "status"]
ENTRYPOINT ["streamd"]
CMD ["serve"]
