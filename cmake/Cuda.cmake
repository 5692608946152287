# Finds nvcc and sets WEFT_HAVE_CUDA.
#
# Device code is compiled once, against no CUDA runtime. A library that calls the runtime links
# weft_cuda_headers, and each program then links one of weft_cudart (NVIDIA's) and weft_gpusim.

# Each brings machine code, which also runs on the later chips of its generation, and PTX, which a
# driver compiles for any later chip.
set(WEFT_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "GPUs to compile for, oldest first, as CUDA_ARCHITECTURES takes them")

set(WEFT_HAVE_CUDA OFF)
if(NOT WEFT_CUDA)
  return()
endif()

# check_language runs another CMake, which takes its hints from the environment.
if(NOT DEFINED ENV{CUDA_PATH})
  set(ENV{CUDA_PATH} /usr/local/cuda)
endif()
if(CMAKE_CUDA_HOST_COMPILER)
  set(ENV{CUDAHOSTCXX} ${CMAKE_CUDA_HOST_COMPILER})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Weft: no working nvcc on PATH or in $ENV{CUDA_PATH}, so this build is for CPUs "
                 "only. The logs in ${CMAKE_BINARY_DIR}/CMakeFiles give the reason.")
  unset(CMAKE_CUDA_COMPILER CACHE)  # The next run looks again.
  return()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(STATUS "Weft: ${CMAKE_CUDA_COMPILER} (${CMAKE_CUDA_COMPILER_VERSION}) is too old for "
                 "C++20, which takes CUDA 12, so this build is for CPUs only")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_ARCHITECTURES})
list(GET WEFT_CUDA_ARCHITECTURES 0 WEFT_CUDA_OLDEST_ARCHITECTURE)

# CMake 3.25 deprecates nvToolsExt for projects as new as itself, and fails if there is none, as in
# recent toolkits.
set(weft_minimum_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_MINIMUM_REQUIRED_VERSION ${weft_minimum_cmake})
set(WEFT_HAVE_CUDA ON)

# CMake 3.25.1 and older do not know that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")

# --fmad=false serves the invariance rule. The simulator reads the PTX out of the program, and names
# source lines from it; without tests, a binary is spared that weight.
set(WEFT_CUDA_OPTIONS --fmad=false)
if(WEFT_TESTS)
  list(APPEND WEFT_CUDA_OPTIONS -lineinfo -Xfatbin=-compress=false)
endif()
list(APPEND WEFT_CUDA_OPTIONS --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off,-Wall)
if(WEFT_WARNINGS_AS_ERRORS)
  list(APPEND WEFT_CUDA_OPTIONS -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${WEFT_CUDA_OPTIONS}>")

add_library(weft_cuda_headers INTERFACE)
target_include_directories(weft_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# Linked whole, so that its place among a program's libraries does not matter.
add_library(weft_cudart INTERFACE)
target_link_libraries(weft_cudart INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,CUDA::cudart_static>")

# weft_add_hopper_library(NAME SOURCE...)
#
# A static library of kernels that use what only sm_90a has. No other chip can load them, which is
# harmless as long as nothing launches them there.
function(weft_add_hopper_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC weft_cuda_headers)
  if(WEFT_TESTS)
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES 90a)
  else()
    # Only the simulator has a use for this PTX.
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES 90a-real)
  endif()
endfunction()
