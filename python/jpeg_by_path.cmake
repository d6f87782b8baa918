# torchvision 0.19 bundles a plain libjpeg that also calls itself libjpeg.so.62. Once that is loaded,
# the dynamic linker gives it to any module that asks by that name, and it lacks libjpeg-turbo's
# functions. So our modules first ask for ours by its path, as the name of an empty library makes
# them do.
# A build for another system has no such path, and the wheel gives its libraries names of their own.
file(REAL_PATH ${JPEG_LIBRARY_RELEASE} jpeg_file)
if(NOT CMAKE_TOOLCHAIN_FILE AND jpeg_file MATCHES "^(.*\\.so\\.[0-9]+)")
  set(empty ${CMAKE_CURRENT_BINARY_DIR}/jpeg_by_path.so)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -shared -nostdlib -Wl,-soname,${CMAKE_MATCH_1}
    -x c++ /dev/null -o ${empty} COMMAND_ERROR_IS_FATAL ANY)
  foreach(module _native _pixels)
    target_link_options(${module} PRIVATE "LINKER:--push-state,--no-as-needed,${empty},--pop-state")
  endforeach()
endif()
