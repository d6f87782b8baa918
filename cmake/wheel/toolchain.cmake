# Builds for glibc 2.28 and GCC 7's C++ runtime, with what tools/wheel-toolchain.sh has gathered.
include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)

set(conda ${gathered}/conda)
set(debian ${gathered}/debian)
set(debian_lib ${debian}/lib/x86_64-linux-gnu)
set(runtime_lib ${gathered}/runtime/lib)

set(CMAKE_C_COMPILER ${conda}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${conda}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})

set(CMAKE_PREFIX_PATH ${conda} ${debian} ${debian_lib}/cmake)
set(CMAKE_LIBRARY_PATH ${debian_lib})
set(ENV{PKG_CONFIG_LIBDIR} ${conda}/lib/pkgconfig:${debian_lib}/pkgconfig)
set(spdlog_DIR ${CMAKE_CURRENT_LIST_DIR})
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES
  ${conda}/include ${debian}/include ${debian}/include/x86_64-linux-gnu)

# Before glibc 2.34 these are libraries of their own. libstdc++'s headers refer to the second only
# weakly, and without it locks would do nothing.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-ldl -Wl,--push-state,--no-as-needed -lpthread -Wl,--pop-state")
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
    "-L${runtime_lib} -Wl,-rpath-link,${runtime_lib}:${conda}/lib -Wl,--exclude-libs,libstdc++.a")
endforeach()
