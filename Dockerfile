# docker build --tag weft .                          for NVIDIA GPUs, and CPUs too
# docker build --tag weft --build-arg DEVICE=cpu .   for CPUs only

ARG DEVICE=cuda
# Debian or Ubuntu.
ARG BASE=debian:12-slim
# It must be the same release, since Weft links the system's libraries.
ARG BUILD_BASE=${BASE}
# Only its /usr/local/cuda is used, and only to build: the CUDA runtime is linked statically.
# CUDA 12 runs on the drivers that clouds still install, such as 535, and CUDA 13 would need 580.
ARG CUDA_BASE=nvidia/cuda:12.9.1-devel-ubuntu24.04

FROM ${CUDA_BASE} AS toolkit

FROM ${BUILD_BASE} AS base-cpu

FROM ${BUILD_BASE} AS base-cuda
COPY --from=toolkit /usr/local/cuda /usr/local/cuda

FROM base-${DEVICE} AS build
ENV LANG=C.UTF-8
WORKDIR /src
COPY scripts/lib/setup.sh scripts/lib/
RUN bash -c 'source scripts/lib/setup.sh && need_packages "${BUILD_PACKAGES[@]}" "${CPACK_PACKAGES[@]}"'
ARG DEVICE
ARG WEFT_CMAKE_OPTIONS
ARG CCACHE_DIR=/var/cache/ccache
COPY . .
RUN --mount=type=cache,target=/var/cache/ccache \
    folder=$(scripts/package "$DEVICE") && mkdir /packages && mv "$folder"/weft* /packages

# docker build --target packages --output dist .
FROM scratch AS packages
COPY --from=build /packages /

FROM ${BASE}
RUN --mount=type=bind,from=build,source=/packages,target=/mnt \
    apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends /mnt/*.deb >/dev/null \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /cache
# Some clusters mount the driver in /usr/local/nvidia. On GPUs later than Hopper it compiles the
# kernels at the first start, and keeps them in CUDA_CACHE_PATH.
ENV WEFT_HOST=0.0.0.0 \
    HF_HOME=/cache \
    CUDA_CACHE_PATH=/cache/cuda \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL org.opencontainers.image.title=Weft org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
VOLUME /cache
EXPOSE 50051 8000
ENTRYPOINT ["weft"]
CMD ["--help"]
