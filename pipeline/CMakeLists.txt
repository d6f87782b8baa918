file(GLOB ops CONFIGURE_DEPENDS ops/*.cpp)
feedline_library(feedline_plan
  SOURCES plan/native_job.cpp plan/plan.cpp ${ops}
  LINK feedline_protocol fmt::fmt)

# g++ 12.4 sees an overrun that is not there in fmt 9's formatting of floats.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
  set_source_files_properties(ops/arguments.cpp
    PROPERTIES COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overflow")
endif()

file(GLOB pixel_sources CONFIGURE_DEPENDS codecs/*.cpp render/*.cpp)
feedline_library(feedline_render
  SOURCES ${pixel_sources}
  LINK feedline_plan JPEG::JPEG PNG::PNG PkgConfig::webp PkgConfig::hwy)

file(GLOB batch_sources CONFIGURE_DEPENDS batch/*.cpp files/*.cpp)
feedline_library(feedline_batch
  SOURCES ${batch_sources}
  LINK feedline_render feedline_system PkgConfig::sodium)

# The kernels use at most 256 bits, so AVX-512 processors run the AVX2 code.
target_compile_definitions(feedline_render PUBLIC "HWY_DISABLED_TARGETS=(HWY_AVX3|HWY_AVX3_DL)")

feedline_library(feedline_pillow
  SOURCES pillow/colour.cpp pillow/layouts.cpp pillow/neighbours.cpp pillow/tensors.cpp
  LINK feedline_render)
# Without it, a loop that chooses between floats is not vectorised. No result changes.
target_compile_options(feedline_pillow PRIVATE -fno-trapping-math)
