#!/usr/bin/env bash
# Gathers what cmake/wheel builds with, unless it is there already, and prints its folder:
#
#   conda/     g++ with glibc 2.28, CUDA 12, and the libraries whose Debian builds need a newer system
#   debian/    the other libraries, away from the headers of Debian's own glibc
#   runtime/   GCC 7's libstdc++ and libgcc_s, which is as much as manylinux_2_28 promises
#   licences/  those of every library that goes into the wheel
set -euo pipefail
folder=${XDG_CACHE_HOME:-$HOME/.cache}/feedline/wheel-toolchain
echo "$folder"
exec >&2

conda_tools=(gxx_impl_linux-64=12 sysroot_linux-64=2.28 cuda-version=12.9 cuda-nvcc-impl cuda-cuobjdump)
# Later builds of those with a version need a newer libstdc++.
conda_libraries=(cuda-cudart fmt=9.1 libpng libsodium libwebp-base prometheus-cpp=1.1 zeromq=4.3.4)
# Only the last two are more than headers. conda-forge's libjpeg-turbo comes without jpegint.h, and
# its Highway needs a newer libgcc_s.
debian_libraries=(cppzmq-dev libboost1.74-dev libcli11-dev libdlpack-dev libmsgpack-cxx-dev
  libpython3.11-dev libspdlog-dev nlohmann-json3-dev libhwy{1,-dev} libjpeg62-turbo{,-dev})

recipe=$(cat "${BASH_SOURCE[0]}" <(dpkg-query --show "${debian_libraries[@]}") | md5sum)
[[ $(cat "$folder/recipe" 2>/dev/null) != "$recipe" ]] || exit 0

if [[ $(uname -m) != x86_64 ]]; then
  echo "The wheel can be built only on x86-64; here, use: pip install ."
  exit 1
fi
if ! command -v micromamba >/dev/null; then
  echo "The wheel's compilers are installed with micromamba; install that first, or use: pip install ."
  exit 1
fi

create() {
  CONDA_OVERRIDE_GLIBC=2.28 micromamba create -qy --override-channels -c conda-forge -p "$@"
}

echo "Installing the wheel's compilers and libraries in $folder"
rm -rf "$folder"/{recipe,conda,debian,runtime,licences}
mkdir -p "$folder"/{debian,licences}
create "$folder/conda" "${conda_tools[@]}" "${conda_libraries[@]}"
create "$folder/runtime" libgcc-ng=7 libstdcxx-ng=7
dpkg-query --listfiles "${debian_libraries[@]}" | sed -n 's,^/usr/,,p' | grep -v '^share/\(doc\|man\)' |
  tar -c -C /usr --no-recursion --files-from=- | tar -x -C "$folder/debian"
sed -i "s,^prefix=/usr,prefix=$folder/debian," "$folder"/debian/lib/*/pkgconfig/libhwy.pc

# These specs would write this folder into every binary's search path.
compiler=$(echo "$folder"/conda/lib/gcc/*/*)
rm "$compiler/specs"

# A binary uses the host's libstdc++, as torch and JAX do, so that the process has one set of
# exceptions and locales. Only what GCC 7's lacks, such as std::filesystem, comes from the archive.
rm "$folder/runtime/lib/libstdc++.so"
echo "GROUP(libstdc++.so.6 \"$compiler/libstdc++.a\")" >"$folder/runtime/lib/libstdc++.so"

for package in "${conda_libraries[@]%%=*}"; do
  unpacked=$(python -c 'import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])' \
    <"$(echo "$folder/conda/conda-meta/$package"-[0-9]*.json)")
  cp -r "$unpacked/info/licenses" "$folder/licences/$package"
done
for package in "${debian_libraries[@]}"; do
  install -Dm644 "/usr/share/doc/$package/copyright" "$folder/licences/$package/copyright"
done
cp -rL /usr/share/common-licenses "$folder/licences"

echo "$recipe" >"$folder/recipe"
