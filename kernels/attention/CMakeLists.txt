# The attention library. The server links none of it.
#
# weft_kernels is the shared library that gets installed. Tests link weft_attn instead, and after it
# weft_attn_no_cuda, or weft_attn_cuda and a CUDA runtime of their choice.

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
foreach(language CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(include)
if(WEFT_TESTS)
  # These kernels are the same for every chip, and slow to compile.
  set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_OLDEST_ARCHITECTURE})
endif()

add_library(weft_attn EXCLUDE_FROM_ALL
  argument.cc attention.cc describe.cc cpu/cache.cc cpu/indices.cc cpu/run.cc cpu/workers.cc
  ../cpu/instruction_sets.cc ../cpu/system.cc ../cpu/thread_pool.cc)
target_include_directories(weft_attn PUBLIC include)
target_link_libraries(weft_attn PUBLIC Threads::Threads)

foreach(type Portable Avx2 Avx512 Neon)
  string(TOLOWER ${type} isa)
  if(TARGET weft_isa_${isa})
    add_library(weft_attn_${isa} OBJECT EXCLUDE_FROM_ALL cpu/isa.cc)
    target_link_libraries(weft_attn_${isa} PRIVATE weft_isa_${isa})
    target_compile_definitions(weft_attn_${isa} PRIVATE
      WEFT_ISA=cpu::${type} WEFT_ISA_HEADER="kernels/cpu/isa/${isa}.h"
      WEFT_ISA_KERNELS=k${type}Kernels WEFT_ISA_NAME="${isa}")
    target_sources(weft_attn PRIVATE $<TARGET_OBJECTS:weft_attn_${isa}>)
  endif()
endforeach()

add_library(weft_attn_no_cuda EXCLUDE_FROM_ALL cuda/absent.cc)
add_library(weft_attn_complete INTERFACE)
if(WEFT_HAVE_CUDA)
  add_library(weft_attn_cuda EXCLUDE_FROM_ALL
    cuda/backward.cu cuda/elementwise.cu cuda/forward.cu cuda/run.cc)
  target_link_libraries(weft_attn_cuda PUBLIC weft_cuda_headers)
  target_link_libraries(weft_attn_complete INTERFACE weft_attn weft_attn_cuda weft_cudart)
else()
  target_link_libraries(weft_attn_complete INTERFACE weft_attn weft_attn_no_cuda)
endif()

# It holds its own CUDA runtime, so a program that uses it needs none.
add_library(weft_kernels SHARED ${WEFT_ON_REQUEST} attention.cc)
add_library(Weft::kernels ALIAS weft_kernels)
target_link_libraries(weft_kernels PRIVATE weft_attn_complete)
target_compile_features(weft_kernels PUBLIC cxx_std_20)
target_sources(weft_kernels PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/weft/attention.h)
set_target_properties(weft_kernels PROPERTIES
  EXPORT_NAME kernels
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(component COMPONENT kernels ${WEFT_ON_REQUEST})
set(package DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Weft)
write_basic_package_version_file(WeftConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS weft_kernels EXPORT Weft LIBRARY ${component} FILE_SET HEADERS ${component}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT Weft NAMESPACE Weft:: FILE WeftConfig.cmake ${package} ${component})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/WeftConfigVersion.cmake ${package} ${component})
