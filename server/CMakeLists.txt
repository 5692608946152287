find_package(absl REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

add_library(weft_server OBJECT)
set_target_properties(weft_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
# This code only moves a few bytes for each token.
target_compile_options(weft_server PRIVATE -O1)

# weft_server_sources([AS_ONE] FILE...) adds a folder's files. Most of a small file's compile time
# goes to its headers, so AS_ONE compiles them together.
function(weft_server_sources)
  cmake_parse_arguments(PARSE_ARGV 0 arg "AS_ONE" "" "")
  target_sources(weft_server PRIVATE ${arg_UNPARSED_ARGUMENTS})
  if(arg_AS_ONE)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
    set_source_files_properties(${arg_UNPARSED_ARGUMENTS} TARGET_DIRECTORY weft_server
                                PROPERTIES UNITY_GROUP ${folder})
  endif()
endfunction()

foreach(folder anthropic batch bench cli grpc http json kserve log metrics net openai security service
               tracing web)
  add_subdirectory(${folder})
endforeach()

target_link_libraries(weft_server PUBLIC
  weft_base weft_generator weft_hub weft_model weft_chat weft_proto ${GRPC_REFLECTION_LIBRARY}
  absl::time Boost::headers CLI11::CLI11 CURL::libcurl
  OpenSSL::SSL PkgConfig::EDIT PkgConfig::PROMETHEUS PkgConfig::XXHASH spdlog::spdlog
  Threads::Threads)

add_executable(weft)
target_link_libraries(weft PRIVATE weft_server weft_cuda)
if(WEFT_HAVE_CUDA)
  target_link_libraries(weft PRIVATE weft_cudart)
endif()

# The same server, with the simulator in place of the CUDA runtime.
if(WEFT_HAVE_CUDA AND WEFT_TESTS)
  add_executable(weft-gpusim)
  target_link_libraries(weft-gpusim PRIVATE weft_server weft_cuda weft_gpusim)
endif()
