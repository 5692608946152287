# Settings shared by every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR})

# A compiler that fuses multiplies and adds as it pleases would break the invariance rule.
set(cxx_options -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
  # These give false alarms inside the standard library.
  list(APPEND cxx_options -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(WEFT_WARNINGS_AS_ERRORS)
  list(APPEND cxx_options -Werror)
endif()
if(WEFT_SANITIZE)
  # Instrumenting the unrolled kernels takes minutes, and -Og leaves them rolled.
  list(APPEND cxx_options -Og -fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -g1
       -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

find_package(Threads REQUIRED)

# Most of a small file's compile time goes into the headers that it reads, so these targets compile
# their files a dozen at a time. No two files of such a target may have the same private name.
function(weft_compile_together)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  # GCC takes a file that is included for a header, in which no type may hold a private one.
  set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()
