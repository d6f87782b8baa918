feedline_library(feedline_plan
  SOURCES plan/native_job.cpp plan/plan.cpp plan/value_table.cpp
          ops/arguments.cpp ops/center_crop.cpp ops/normalize.cpp ops/random_crop.cpp
          ops/random_horizontal_flip.cpp ops/random_resized_crop.cpp ops/random_vertical_flip.cpp
          ops/recipe.cpp ops/resize.cpp
          sources/image_folder.cpp sources/listing.cpp
  LINK feedline_protocol fmt::fmt)

# g++ 12.4 sees an overrun that is not there in fmt 9's formatting of floats.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
  set_source_files_properties(ops/arguments.cpp
    PROPERTIES COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overflow")
endif()

feedline_library(feedline_render
  SOURCES render/bmp_decoder.cpp render/decoder.cpp render/file_reader.cpp
          render/image_cache.cpp render/image_file.cpp render/image_loader.cpp render/jpeg_decoder.cpp
          render/jpeg_huffman_table.cpp render/jpeg_scan_reader.cpp
          render/native_batch_maker.cpp render/pixel_format.cpp render/pixels_decoder.cpp
          render/png_decoder.cpp render/reading_threads.cpp
          render/renderer.cpp render/row_kernels.cpp render/taps.cpp render/webp_decoder.cpp
  LINK feedline_plan feedline_system JPEG::JPEG PNG::PNG PkgConfig::webp PkgConfig::hwy)

# The kernels use at most 256 bits, so AVX-512 processors run the AVX2 code.
target_compile_definitions(feedline_render PUBLIC "HWY_DISABLED_TARGETS=(HWY_AVX3|HWY_AVX3_DL)")

feedline_library(feedline_pillow
  SOURCES pillow/colour.cpp pillow/layouts.cpp pillow/neighbours.cpp pillow/tensors.cpp
  LINK feedline_render)
# Without it, a loop that chooses between floats is not vectorised. No result changes.
target_compile_options(feedline_pillow PRIVATE -fno-trapping-math)
