# The full image has a compiler, for a platform that lacks a wheel of some dependency.
FROM python:3.11.14-bookworm AS build
# Kernels are cached by CPU model. These must serve whichever machine runs the image.
ENV NUMBA_CPU_NAME=generic
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY tailrace tailrace
COPY connectors connectors
COPY sinks sinks
COPY pipeline pipeline
RUN python -m venv /opt/tailrace
RUN /opt/tailrace/bin/pip install --no-cache-dir --constraint constraints.txt .
# -P, or it would compile the copy in /src.
RUN /opt/tailrace/bin/python -P -m tailrace_pipeline.operations.precompile

FROM python:3.11.14-slim-bookworm
RUN install -d -o 10001 -g 10001 /var/lib/tailrace /var/cache/tailrace
COPY --from=build /opt/tailrace /opt/tailrace
ENV PATH=/opt/tailrace/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1 \
    HOME=/tmp \
    TMPDIR=/tmp \
    XDG_CACHE_HOME=/var/cache/tailrace
# The default cache_dir. With a named volume here, a new container starts warm.
VOLUME /var/cache/tailrace
# The config is /etc/tailrace/tailrace.toml.
WORKDIR /etc/tailrace
USER 10001:10001
EXPOSE 8080 9464
ENTRYPOINT ["tailrace"]
CMD ["run"]
