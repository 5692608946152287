# Part of Weft's build, or with `cmake -S kernels` a build of the attention library alone, which
# needs only a compiler.
cmake_minimum_required(VERSION 3.25)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  get_filename_component(root .. ABSOLUTE)
  file(STRINGS ${root}/CMakeLists.txt version REGEX "^project")
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
  project(Weft VERSION ${version} LANGUAGES CXX)

  option(WEFT_CUDA "Build the CUDA kernels if a usable nvcc is found" ON)
  list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
  include(Compiler)
  include(Cuda)
  include_directories(${root})
  add_subdirectory(cpu EXCLUDE_FROM_ALL)
else()
  add_subdirectory(reference)
  add_subdirectory(cpu)
  add_subdirectory(cuda)
  # The server needs none of the library, so it is built and installed only when named.
  set(WEFT_ON_REQUEST EXCLUDE_FROM_ALL)
endif()

add_subdirectory(attention)
add_subdirectory(python)
