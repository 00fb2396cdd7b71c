# The image that the pods run: docker build --target cpu . (or --target vllm)

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    HF_HOME=/cache/huggingface \
    COMPASS_DATA_DIR=/cache/data \
    COMPASS_MODEL_DIR=/cache/models
# The sandbox of the code scorer, and the interpreter of the JavaScript benchmarks.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends bubblewrap nodejs && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home compass && install --directory --owner compass /cache
WORKDIR /opt/compass
COPY pyproject.toml constraints.txt README.md ./
COPY airflow_compass airflow_compass
ARG EXTRAS=s3,gcs,azure,anthropic,gemini,hub

FROM base AS cpu
# Give PyTorch's index of CPU builds to leave out several GB of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL=""
RUN pip install --constraint constraints.txt ".[transformers,${EXTRAS}]"
USER 10001
WORKDIR /home/compass
CMD ["compass", "--help"]

FROM base AS vllm
# Triton compiles its kernels when a model loads.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends gcc g++ && rm -rf /var/lib/apt/lists/*
# vLLM pins its own torch and transformers, so constraints.txt does not apply.
# hadolint ignore=DL3013
RUN pip install ".[vllm,transformers,${EXTRAS}]"
ENV VLLM_NO_USAGE_STATS=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/compass
CMD ["compass", "--help"]
