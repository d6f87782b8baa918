#!/usr/bin/env bash
# make-wheel.sh SOURCE TARGET: a source archive, and a wheel that needs only the C and C++ runtimes.
set -euo pipefail
source=$1 target=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

command -v nvcc >/dev/null || echo 'nvcc is not on the PATH, so this wheel will lack device="cuda".' >&2
rm -rf "$source/build/wheel"
CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache SKBUILD_BUILD_DIR=build/wheel \
  python -m build --no-isolation --sdist --wheel --outdir "$work" "$source" >&2
auditwheel repair --wheel-dir "$work/bundled" "$work"/*.whl

# The libraries' licences go with them. auditwheel has put a hash into each one's name.
wheel unpack --dest "$work/open" "$work"/bundled/*.whl >&2
tree=$(echo "$work"/open/*)
licences=$(echo "$tree"/*.dist-info)/licenses
mkdir -p "$licences"
for library in "$tree"/feedline.libs/*; do
  package=$(dpkg-query --search "*/$(basename "$library" | sed -E 's/-[0-9a-f]{8}\././')" | cut -d: -f1)
  cp "/usr/share/doc/$package/copyright" "$licences/$package"
done
cp -rL /usr/share/common-licenses "$licences"

mkdir -p "$target"
wheel pack --dest-dir "$target" "$tree"
cp "$work"/*.tar.gz "$target"
