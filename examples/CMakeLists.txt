# This folder is also a project of its own, built against an installed feedline.
cmake_minimum_required(VERSION 3.25)
project(feedline_examples LANGUAGES CXX)

if(NOT TARGET feedline::feedline)
  find_package(feedline REQUIRED)
endif()

add_executable(train_linear train_linear.cpp)
target_compile_features(train_linear PRIVATE cxx_std_20)
target_link_libraries(train_linear PRIVATE feedline::feedline)
