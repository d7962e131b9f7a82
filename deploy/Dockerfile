# Roundel's command, library and headers, as a base for a training image. From the checkout's root:
#
#   docker build -f deploy/Dockerfile -t roundel .
#   docker build -f deploy/Dockerfile -t roundel:cuda \
#     --build-arg CUDA=yes --build-arg BASE=nvidia/cuda:13.0.1-runtime-ubuntu24.04 .

# It needs apt, and glibc 2.36 or later. For GPUs it must also have NCCL.
ARG BASE=debian:12-slim
# It must be Debian 12.
ARG BUILD_BASE=debian:12-slim

FROM ${BUILD_BASE} AS build
ARG CUDA=no
WORKDIR /src
COPY scripts/setup scripts/setup
COPY scripts/setup.d scripts/setup.d
RUN scripts/setup --packages-only product
COPY . .
RUN case "$CUDA" in \
      yes) scripts/setup --cuda product ;; \
      no) scripts/setup product ;; \
      *) echo "CUDA must be yes or no, not '$CUDA'" >&2; exit 2 ;; \
    esac \
 && cmake --install build --strip --prefix /staged

FROM ${BASE}
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends libssl3 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home roundel
COPY --from=build /staged /usr/local
RUN ldconfig && roundel --version && roundel-bench --help >/dev/null
USER 10001:10001
WORKDIR /home/roundel
ENTRYPOINT ["roundel"]
CMD ["--help"]
