ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY pipeline pipeline
COPY workers workers
# pip compiles the bytecode, which the read-only container could not; without it each start takes seconds longer.
RUN python -m venv /opt/tidepack && /opt/tidepack/bin/pip install --no-cache-dir -c constraints.txt .

FROM $BASE
COPY --from=build /opt/tidepack /opt/tidepack
ENV PATH=/opt/tidepack/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
WORKDIR /tmp
CMD ["tidepack", "--help"]
