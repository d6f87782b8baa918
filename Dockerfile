# The image for a pool's broker and workers. It has no CUDA, since they use none.
#
# The base must be Debian 12 or like it, and its python3, if it has one, is the one that is used.
# To match trainers that run Python 3.12: --build-arg BASE_IMAGE=python:3.12-slim-bookworm
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
ARG DEBIAN_FRONTEND=noninteractive
COPY cmake/debian-packages.txt /tmp/
RUN apt-get update && xargs apt-get install -y --no-install-recommends </tmp/debian-packages.txt
COPY . /src
# A volume at /root/.cache/ccache makes later builds quick, and lets them use those of ./dev.
ENV CXX=c++ CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=/src CCACHE_SLOPPINESS=locale \
    SKBUILD_BUILD_DIR=build/image
# Those of pyproject.toml. To read from more places: --build-arg EXTRAS=s3,gs,hf,parquet,zstd
ARG EXTRAS=s3,parquet,zstd
RUN python3 -m venv /opt/feedline \
 && SKBUILD_CMAKE_DEFINE=FEEDLINE_CUDA=OFF /opt/feedline/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"
# The packages that own the libraries which it links, and the Python if that is Debian's.
RUN cd /opt/feedline/lib/python*/site-packages/feedline \
 && ldd ./*.so feedline-programs/* | awk '$2 == "=>" { sub(".*/", "*/", $3); print $3 }' | sort -u \
  | xargs dpkg-query --search | cut -d: -f1 | sort -u >/opt/feedline/debian-packages.txt \
 && if [ "$(command -v python3)" = /usr/bin/python3 ]; then echo python3 >>/opt/feedline/debian-packages.txt; fi

FROM ${BASE_IMAGE}
ARG DEBIAN_FRONTEND=noninteractive
COPY --from=build /opt/feedline/debian-packages.txt /tmp/
RUN apt-get update \
 && xargs apt-get install -y --no-install-recommends ca-certificates </tmp/debian-packages.txt \
 && apt-get clean && rm -rf /var/lib/apt/lists/* /tmp/debian-packages.txt \
 && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home feedline
COPY --from=build /opt/feedline /opt/feedline
# Libraries that cache under HOME then work on a read-only root.
ENV PATH=/opt/feedline/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp
USER 10001:10001
ENTRYPOINT ["feedline"]
CMD ["--help"]
