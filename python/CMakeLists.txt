execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# With nanobind's backend in a package of its own, one build serves every Python from 3.11 on.
set(stable_abi BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11 NB_SUPPRESS_WARNINGS)

file(GLOB trainer_sources CONFIGURE_DEPENDS bindings/trainer/*.cpp)
nanobind_add_module(_native ${stable_abi} ${trainer_sources})
target_link_libraries(_native PRIVATE feedline_client feedline_sequences feedline_sound)

nanobind_add_module(_failures ${stable_abi} bindings/failures/module.cpp)
target_link_libraries(_failures PRIVATE feedline_protocol)

nanobind_add_module(_pixels ${stable_abi} bindings/pixels/module.cpp)
target_link_libraries(_pixels PRIVATE feedline_render)
include(jpeg_by_path.cmake)

nanobind_add_module(_task_loop ${stable_abi} bindings/executor/module.cpp)
target_link_libraries(_task_loop PRIVATE feedline_task_loop)

file(GLOB graph_sources CONFIGURE_DEPENDS bindings/graph/*.cpp)
nanobind_add_module(_graph NOMINSIZE ${stable_abi} ${graph_sources})
target_include_directories(_graph PRIVATE ${PROJECT_SOURCE_DIR})

nanobind_add_module(_set_tables ${stable_abi} bindings/copies/set_tables.cpp)

# It is preloaded into executors' interpreters, before any sanitizer's runtime is ready.
add_library(hash_secret MODULE bindings/copies/hash_secret.cpp)
set_target_properties(hash_secret PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra" LINK_OPTIONS LINKER:--as-needed)
target_link_libraries(hash_secret PRIVATE ${CMAKE_DL_LIBS})

set(other_modules _failures _graph _pixels _set_tables _task_loop hash_secret)
add_dependencies(_native ${other_modules})
if(SKBUILD)
  install(TARGETS _native ${other_modules} DESTINATION feedline)
endif()

# An importable package in the build tree, made of links to the sources: ./dev puts it on PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/feedline)
set_target_properties(_native ${other_modules} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS feedline/*)
foreach(entry IN LISTS entries FEEDLINE_PROGRAMS_DIR)
  cmake_path(GET entry FILENAME name)
  if(NOT name STREQUAL "__pycache__")
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endif()
endforeach()
