cmake_minimum_required(VERSION 3.25)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

project(Weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_CUDA "Build the CUDA back end if a usable nvcc is found" ON)
option(WEFT_SERVER "Build the weft binary, which needs gRPC" ON)
option(WEFT_TESTS "Build the tests and benchmarks" ON)
option(WEFT_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)

add_subdirectory(kernels)
add_subdirectory(runtime)
if(WEFT_SERVER)
  add_subdirectory(proto)
  add_subdirectory(server)
endif()
if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
