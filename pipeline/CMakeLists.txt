file(GLOB ops CONFIGURE_DEPENDS ops/*.cpp)
feedline_library(feedline_plan
  SOURCES plan/native_job.cpp plan/plan.cpp plan/value_table.cpp ${ops}
  LINK feedline_protocol fmt::fmt)

# g++ 12.4 sees an overrun that is not there in fmt 9's formatting of floats.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
  set_source_files_properties(ops/arguments.cpp
    PROPERTIES COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overflow")
endif()

feedline_library(feedline_pillow
  SOURCES pillow/colour.cpp pillow/layouts.cpp pillow/neighbours.cpp pillow/tensors.cpp
  LINK PkgConfig::hwy)
# Without it, a loop that chooses between floats is not vectorised. No result changes.
target_compile_options(feedline_pillow PRIVATE -fno-trapping-math)
# The kernels use at most 256 bits, so AVX-512 processors run the AVX2 code.
target_compile_definitions(feedline_pillow PUBLIC "HWY_DISABLED_TARGETS=(HWY_AVX3|HWY_AVX3_DL)")

file(GLOB pixel_sources CONFIGURE_DEPENDS codecs/*.cpp render/*.cpp retouch/*.cpp)
feedline_library(feedline_render
  SOURCES ${pixel_sources}
  LINK feedline_plan feedline_pillow JPEG::JPEG PNG::PNG PkgConfig::webp)
set_source_files_properties(retouch/hue.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

file(GLOB batch_sources CONFIGURE_DEPENDS batch/*.cpp files/*.cpp)
feedline_library(feedline_batch
  SOURCES ${batch_sources}
  LINK feedline_render feedline_system PkgConfig::sodium)

file(GLOB sequence_sources CONFIGURE_DEPENDS mixing/*.cpp tokens/*.cpp)
feedline_library(feedline_sequences
  SOURCES ${sequence_sources}
  LINK feedline_pillow feedline_system)

file(GLOB sound_sources CONFIGURE_DEPENDS sound/*.cpp)
feedline_library(feedline_sound
  SOURCES ${sound_sources}
  LINK feedline_pillow)
