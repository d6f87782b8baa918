#!/usr/bin/env bash
# make-wheel.sh SOURCE TARGET: a source archive, and a wheel for any x86-64 Linux with glibc 2.28.
set -euo pipefail
source=$(realpath "$1") target=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

toolchain=$("$source/tools/wheel-toolchain.sh")
rm -rf "$source/build/wheel"
CMAKE_TOOLCHAIN_FILE=$source/cmake/wheel/toolchain.cmake SKBUILD_BUILD_DIR=build/wheel \
  CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache \
  python -m build --no-isolation --sdist --wheel --outdir "$work" "$source" >&2

# It bundles the libraries, and refuses a binary that needs more than that platform has.
LD_LIBRARY_PATH='' AUDITWHEEL_LD_LIBRARY_PATH=$toolchain/conda/lib:$toolchain/debian/lib/x86_64-linux-gnu \
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$work/bundled" "$work"/*.whl

wheel unpack --dest "$work/open" "$work"/bundled/*.whl >&2
tree=$(echo "$work"/open/*)
cp -rT "$toolchain/licences" "$(echo "$tree"/*.dist-info)/licenses"

mkdir -p "$target"
wheel pack --dest-dir "$target" "$tree"
cp "$work"/*.tar.gz "$target"
