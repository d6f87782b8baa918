# Finds every library before complaining, so that one message names all that are missing.
set(missing "")

# need(CONDITION_VARIABLE PACKAGE): PACKAGE is Debian's, as in cmake/debian-packages.txt.
macro(need found package)
  if(NOT ${found})
    list(APPEND missing ${package})
  endif()
endmacro()

macro(need_package package name)
  find_package(${name} ${ARGN} QUIET)
  need(${name}_FOUND ${package})
endmacro()

macro(need_module package name)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${ARGN})
  endif()
  need(${name}_FOUND ${package})
endmacro()

find_package(Threads REQUIRED)
need_package(libboost-dev Boost 1.74)
need_package(libcli11-dev CLI11)
need_package(libdlpack-dev dlpack)
need_package(libfmt-dev fmt 9)
need_package(libjpeg62-turbo-dev JPEG)
need_package(libpng-dev PNG)
need_package(nlohmann-json3-dev nlohmann_json)
need_package(pkgconf PkgConfig)
need_package(libspdlog-dev spdlog)

need_module(libhwy-dev hwy libhwy>=1.0.3)
need_module(libsodium-dev sodium libsodium)
need_module(libwebp-dev webp libwebp libwebpdemux)
need_module(libzmq3-dev zmq libzmq)

find_path(CPPZMQ_INCLUDE_DIR zmq_addon.hpp)
need(CPPZMQ_INCLUDE_DIR cppzmq-dev)
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp)
need(MSGPACK_INCLUDE_DIR libmsgpack-cxx-dev)

# prometheus-cpp's own package files also demand curl, for a part that is not used here. Nor is its
# server, which has no place for probes and, as Debian builds it, no IPv6.
find_library(PROMETHEUS_CORE prometheus-cpp-core)
need(PROMETHEUS_CORE prometheus-cpp-dev)

if(FEEDLINE_PYTHON)
  need_package(python3-dev Python 3.11 COMPONENTS Interpreter Development.Module)
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Some libraries that feedline is built with are missing, or too old. "
    "On Debian 12 they are installed by\n  apt-get install ${missing}\n")
endif()
include_directories(SYSTEM ${CPPZMQ_INCLUDE_DIR} ${MSGPACK_INCLUDE_DIR})
