find_package(absl REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

add_library(weft_server OBJECT
  bench/grpc_target.cc
  bench/load.cc
  bench/openai_target.cc
  bench/workload.cc
  cli/bench.cc
  cli/command.cc
  cli/command_line.cc
  cli/generate.cc
  cli/main.cc
  cli/models.cc
  cli/serve.cc
  cli/serve_flags.cc
  grpc/call.cc
  grpc/client.cc
  grpc/convert.cc
  grpc/grpc_server.cc
  grpc/health_service.cc
  grpc/inference_service.cc
  grpc/tls_credentials.cc
  http/admin_routes.cc
  http/errors.cc
  http/http_server.cc
  http/wire.cc
  json/reader.cc
  json/settings.cc
  json/writer.cc
  kserve/infer.cc
  kserve/kserve_service.cc
  kserve/reply.cc
  kserve/request.cc
  kserve/tensors.cc
  log/log.cc
  metrics/metrics.cc
  metrics/process.cc
  metrics/registry.cc
  openai/choices.cc
  openai/completion.cc
  openai/errors.cc
  openai/request.cc
  openai/routes.cc
  security/api_keys.cc
  security/security.cc
  security/tls.cc
  service/backlog.cc
  service/exchange.cc
  service/intake.cc
  service/reader_watchdog.cc
  service/request_record.cc
  service/service.cc
  service/ticker.cc
  service/worker_pool.cc)
set_source_files_properties(service/service.cc PROPERTIES
                            COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
# Most of a small file's compile time goes to its headers, so these folders are compiled whole.
set_target_properties(weft_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder bench json kserve openai service)
  get_target_property(sources weft_server SOURCES)
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
# It runs once, and optimizing CLI11 would triple its compile time.
set_source_files_properties(cli/command_line.cc PROPERTIES COMPILE_OPTIONS -O0)
# The rest only moves a few bytes for each token.
target_compile_options(weft_server PRIVATE -O1)
target_link_libraries(weft_server PUBLIC
  weft_base weft_generator weft_hub weft_model weft_text weft_proto ${GRPC_REFLECTION_LIBRARY}
  absl::time Boost::headers CLI11::CLI11 CURL::libcurl
  OpenSSL::SSL PkgConfig::PROMETHEUS spdlog::spdlog Threads::Threads)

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
