#!/usr/bin/env bash
# bundle.sh BUILD TARGET: gathers the checks for a real GPU, with the libraries that they need.
set -euo pipefail
build=$1 target=$2
here=$(dirname "${BASH_SOURCE[0]}")

if [[ ! -e $build/out/real_gpu ]]; then
  echo "This build has no CUDA module: put nvcc on the PATH, delete $build and run this again." >&2
  exit 1
fi
rm -rf "$target"
mkdir -p "$target"/{out,python,tests}
cp -rL "$build"/out/{real_gpu,libfeedline.so.0,libsimulated_cuda.so,feedline-programs} "$target/out"
cp -rL "$build/python/feedline" "$target/python"
cp "$here"/../python/{conftest,pictures,processes,test_torch_cuda,toys}.py "$target/tests"
# The build suits any Python, but these do not.
for version in 3.11 3.12 3.13 3.14 3.15; do
  pip install --quiet --no-compile --no-deps --only-binary=:all: --python-version="$version" \
    --target="$target/python$version" cloudpickle nanobind-backend xxhash
done
cp "$here/../../benchmarks/step_wait.py" "$target"
cp "$here/run.sh" "$target/run"

# All but the C and C++ runtimes, which must be the host's own.
mkdir "$target/lib"
ldd "$build"/out/{real_gpu,feedline-programs/*} "$build"/python/feedline/_native*.so |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|resolv|stdc\+\+|gcc_s|feedline)\.so/ { print $3 }' | sort -u |
  xargs cp -L -t "$target/lib"
echo "Copy $target to the GPU host, and there run: $(basename "$target")/run"
