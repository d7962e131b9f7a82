# Roundel's command, library and headers, and Python with Roundel's wheel, as a base for a training image.
# From the checkout's root:
#
#   docker build -f deploy/Dockerfile -t roundel --build-arg PIP_PACKAGES='torch numpy' .
#   docker build -f deploy/Dockerfile -t roundel:cuda --build-arg PIP_PACKAGES='torch numpy' \
#     --build-arg CUDA=yes --build-arg BASE=nvidia/cuda:13.0.1-runtime-ubuntu24.04 .
#   docker build -f deploy/Dockerfile -t roundel:native --target native .    # without Python

# It needs apt, and glibc 2.36 or later. For GPUs it must also have NCCL. If it has a `python` with pip, that is used.
ARG BASE=debian:12-slim
# It must be Debian 12.
ARG BUILD_BASE=debian:12-slim

FROM ${BUILD_BASE} AS build
ARG CUDA=no
WORKDIR /src
COPY scripts/setup scripts/setup
COPY scripts/setup.d scripts/setup.d
RUN scripts/setup --packages-only wheel
COPY requirements/dev.txt requirements/dev.txt
RUN python3 -m venv .venv \
 && .venv/bin/pip install --quiet --constraint requirements/dev.txt nanobind scikit-build-core
COPY . .
RUN case "$CUDA" in \
      yes) scripts/setup --cuda product ;; \
      no) scripts/setup product ;; \
      *) echo "CUDA must be yes or no, not '$CUDA'" >&2; exit 2 ;; \
    esac \
 && cmake --install build --strip --prefix /staged

# With the same flags, so that the compiler's cache has nearly all of it.
FROM build AS wheel
ARG CUDA=no
RUN .venv/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir /wheel \
      --config-settings=cmake.define.ROUNDEL_CUDA="$([ "$CUDA" = yes ] && echo ON || echo OFF)" \
      --config-settings=cmake.define.ROUNDEL_WARNINGS_AS_ERRORS=ON .

FROM ${BASE} AS system
USER root
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends libssl3 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home roundel
WORKDIR /home/roundel
ENTRYPOINT ["roundel"]
CMD ["--help"]

FROM system AS native
COPY --from=build /staged /usr/local
RUN ldconfig && roundel --version && roundel-bench --help >/dev/null
USER 10001:10001

FROM system
RUN if ! python -m pip --version >/dev/null 2>&1; then \
      apt-get update -qq \
      && apt-get install -y -qq --no-install-recommends ca-certificates python3-venv \
      && rm -rf /var/lib/apt/lists/* \
      && python3 -m venv --system-site-packages /opt/venv; \
    fi
ENV PATH=/opt/venv/bin:$PATH
ARG PIP_BREAK_SYSTEM_PACKAGES=1
ARG PIP_PACKAGES=
RUN [ -z "$PIP_PACKAGES" ] || python -m pip install --quiet --no-cache-dir $PIP_PACKAGES
COPY --from=build /staged /usr/local
COPY --from=wheel /wheel /usr/local/share/roundel/wheel
RUN ldconfig \
 && python -m pip install --quiet --no-cache-dir /usr/local/share/roundel/wheel/*.whl \
 && roundel --version && roundel-bench --help >/dev/null && python -c 'import horovod.common.basics'
USER 10001:10001
