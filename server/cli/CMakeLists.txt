weft_server_sources(bench.cc command_line.cc generate.cc)
weft_server_sources(AS_ONE batch.cc command.cc loading.cc loading_flags.cc main.cc models.cc
                    progress.cc serve.cc serve_flags.cc start_again.cc stop_signals.cc variables.cc)
# It runs once, and optimizing CLI11 would triple its compile time.
set_source_files_properties(command_line.cc TARGET_DIRECTORY weft_server PROPERTIES
                            COMPILE_OPTIONS -O0)
