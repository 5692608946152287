# Through pkg-config, since Debian's CMake files for gRPC name programs that may not be installed.
find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)
find_program(PROTOC protoc HINTS ${GRPC_protobuf_PREFIX}/bin REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin HINTS ${GRPC_grpc++_PREFIX}/bin REQUIRED)

add_library(weft_proto STATIC)
foreach(name weft/v1/inference inference/kserve grpc/health/v1/health otlp/traces)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc
    COMMAND ${PROTOC} --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${name}.proto
    DEPENDS ${name}.proto
    VERBATIM)
  target_sources(weft_proto PRIVATE ${stem}.pb.cc ${stem}.grpc.pb.cc)
  set_source_files_properties(${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endforeach()

# The stubs share one translation unit, so that gRPC's headers are read once.
set_target_properties(weft_proto PROPERTIES UNITY_BUILD ON)
target_compile_options(weft_proto PRIVATE -O1 -w)
target_include_directories(weft_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(weft_proto PUBLIC PkgConfig::GRPC)
