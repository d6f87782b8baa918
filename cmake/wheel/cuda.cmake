# CUDA code that NVIDIA's driver 525 can run, with what tools/wheel-toolchain.sh has gathered.
set(cache $ENV{XDG_CACHE_HOME})
if(NOT cache)
  set(cache $ENV{HOME}/.cache)
endif()
set(gathered ${cache}/feedline/wheel-toolchain)

set(CMAKE_CUDA_COMPILER ${gathered}/conda/bin/nvcc)

# A driver that is older than the compiler can read neither its PTX nor its compression, so every
# architecture has plain machine code. The last also has PTX, for GPUs that are yet to come.
set(CMAKE_CUDA_ARCHITECTURES 70-real 75-real 80-real 90-real 100-real 120)
set(CMAKE_CUDA_FLAGS_INIT "--no-compress -Wno-deprecated-gpu-targets")
