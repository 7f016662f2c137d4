# From the repository's root:
#   docker build -f deploy/Dockerfile -t shadowpost:cpu .
#   docker build -f deploy/Dockerfile -t shadowpost:cuda --build-arg EXTRA=gpu .
# PyTorch's wheel brings the CUDA libraries, and the container toolkit the driver. The CPU image has no PyTorch.

FROM python:3.14-slim-trixie AS build
ARG EXTRA=engine
WORKDIR /source
COPY . .
RUN python -m venv /opt/shadowpost \
    && /opt/shadowpost/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt ".[bots,${EXTRA}]"

FROM python:3.14-slim-trixie
ARG EXTRA=engine
# Triton compiles its launchers with the C compiler at run time, and keeps them in TRITON_CACHE_DIR.
RUN case "${EXTRA}" in *gpu*) compiler="gcc libc6-dev" ;; *) compiler= ;; esac \
    && apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 openssl $compiler \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner and mode of the directory that it is mounted on.
RUN groupadd --gid 10001 shadowpost \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/shadowpost --shell /usr/sbin/nologin shadowpost \
    && install -d -o 10001 -g 10001 -m 0700 /etc/shadowpost /var/lib/shadowpost /var/cache/shadowpost \
        /etc/shadowpost-engine/shared /etc/shadowpost-engine/private
COPY --from=build /opt/shadowpost /opt/shadowpost
COPY --chmod=0755 deploy/engine-credentials /opt/shadowpost/bin/
ENV PATH=/opt/shadowpost/bin:$PATH \
    XDG_CONFIG_HOME=/etc \
    XDG_DATA_HOME=/var/lib \
    XDG_CACHE_HOME=/var/cache \
    HF_HOME=/var/cache/shadowpost/huggingface \
    TRITON_CACHE_DIR=/var/cache/shadowpost/triton
USER 10001:10001
WORKDIR /var/lib/shadowpost
# Some orchestrators restart an unhealthy container, which fixes no outage of a platform or the engine.
HEALTHCHECK --timeout=20s --start-period=2m CMD ["shadowpost", "health", "--alive"]
ENTRYPOINT ["shadowpost"]
CMD ["serve"]
