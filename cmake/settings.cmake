if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The library finds its programs in feedline-programs/ beside itself, here as when installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/out)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/out)
set(FEEDLINE_PROGRAMS_DIR ${PROJECT_BINARY_DIR}/out/feedline-programs)

include_directories(${PROJECT_SOURCE_DIR})
add_link_options(LINKER:--as-needed)

# Fused multiply-add would make resampling weights depend on the compiler and the processor.
set(cxx_flags -Wall -Wextra -ffp-contract=off)
if(FEEDLINE_DEVELOP)
  list(APPEND cxx_flags -Werror)
endif()
if(FEEDLINE_SANITIZERS)
  list(APPEND cxx_flags -fsanitize=${FEEDLINE_SANITIZERS} -fno-sanitize-recover=all
       -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${FEEDLINE_SANITIZERS})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")

if(FEEDLINE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # Code for the common data-centre GPUs, and PTX that newer ones compile for themselves.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
      set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real)
    endif()
    set(CMAKE_CUDA_STANDARD 17)
    set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
    enable_language(CUDA)
  else()
    message(STATUS "nvcc was not found, so device=\"cuda\" will not be available")
    set(FEEDLINE_CUDA OFF)
  endif()
endif()

# feedline_library(NAME SOURCES file... LINK library...): one of the internal layers.
function(feedline_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_LINK})
endfunction()

# Puts an executable or module among the files that the library starts or loads.
function(feedline_companion target)
  set_target_properties(${target} PROPERTIES PREFIX ""
    RUNTIME_OUTPUT_DIRECTORY ${FEEDLINE_PROGRAMS_DIR}
    LIBRARY_OUTPUT_DIRECTORY ${FEEDLINE_PROGRAMS_DIR})
  set_property(GLOBAL APPEND PROPERTY FEEDLINE_COMPANIONS ${target})
endfunction()
