#!/usr/bin/env bash
# bundle.sh BUILD TARGET: gathers the checks for a real GPU, with what a GPU host may lack.
set -euo pipefail
build=$1 target=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

rm -rf "$target"
mkdir -p "$target"/{lib,out,python,tests}

# Laid out as the checkout and its build are, since tests find files by their own paths.
cp -rL "$build"/out/{real_gpu,simulated_gpu,libfeedline.so.0,libsimulated_cuda.so,feedline-programs} \
  "$target/out"
cp -rL "$build/python/feedline" "$target/python"
cp -r "$root"/{benchmarks,examples,pyproject.toml} "$target"
cp -r "$root"/tests/{cases,gpu,python} "$target/tests"
rm "$target/tests/python/test_gpu_command.py" # Its mocks look like checks.
cp "$root/tests/gpu/run.sh" "$target/run"
find "$target" -name __pycache__ -prune -exec rm -r {} +

# All but the C and C++ runtimes, which must be the host's own.
ldd "$build"/out/{real_gpu,simulated_gpu,feedline-programs/*} "$build"/python/feedline/*.so |
  awk '$2 == "=>" && $1 !~ /^lib(c|dl|m|pthread|resolv|rt|stdc\+\+|gcc_s|feedline|simulated_cuda)\.so/ {
    print $3 }' | sort -u | xargs cp -L -t "$target/lib"

# Wheels of the versions that the tests ran with. A run unpacks only those that its host lacks.
versions=$(pip list --format=freeze)
download() {
  pip download --quiet --no-deps --only-binary=:all: --constraint=/dev/stdin "$@" <<<"$versions"
}
download --dest="$target/wheels/any" braceexpand cloudpickle urllib3 \
  absl-py keras markdown-it-py mdurl namex rich \
  lightning lightning-utilities torchmetrics tqdm \
  iniconfig packaging pluggy pygments pytest pytest-timeout
for version in 3.11 3.12 3.13 3.14 3.15; do
  download --dest="$target/wheels/$version" --python-version="$version" \
    nanobind-backend optree psutil xxhash
done

toolkit=$(sed -n 's/^set(CMAKE_CUDA_COMPILER_VERSION "\(.*\)")$/\1/p' \
  "$build"/CMakeFiles/*/CMakeCUDACompiler.cmake)
cat >"$target/built.txt" <<END
feedline: $(git -C "$root" describe --always --dirty 2>/dev/null || echo "not from a checkout")
The CUDA module's runtime: $toolkit, which needs a driver for CUDA ${toolkit%%.*}.0 or later
END
echo "Copy the folder $target ($(du -sm "$target" | cut -f1) MiB) to the GPU host."
echo "There, run: $(basename "$target")/run"
