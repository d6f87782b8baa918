# Debian's package for each of these is listed in cmake/debian-packages.txt.
find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(dlpack REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy>=1.0.3)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(webp REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)

find_path(CPPZMQ_INCLUDE_DIR zmq_addon.hpp REQUIRED)
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp REQUIRED)
include_directories(SYSTEM ${CPPZMQ_INCLUDE_DIR} ${MSGPACK_INCLUDE_DIR})

# prometheus-cpp's own package files also demand curl, for a part that is not used here. Nor is its
# server, which has no place for probes and, as Debian builds it, no IPv6.
find_library(PROMETHEUS_CORE prometheus-cpp-core REQUIRED)
