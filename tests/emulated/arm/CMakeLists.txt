# The kernels and their tests alone, for scripts/test-arm to cross-compile.
cmake_minimum_required(VERSION 3.25)
project(WeftOnArm LANGUAGES C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(INSTALL_GTEST OFF)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)

list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
include(Compiler)
include(Tests)
include_directories(${root})
foreach(folder kernels/reference kernels/cpu kernels/cuda tests/support tests/kernels)
  add_subdirectory(${root}/${folder} ${folder})
endforeach()
