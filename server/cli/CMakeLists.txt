weft_server_sources(bench.cc command.cc command_line.cc generate.cc main.cc models.cc serve.cc
                    serve_flags.cc start_again.cc stop_signals.cc variables.cc)
# It runs once, and optimizing CLI11 would triple its compile time.
set_source_files_properties(command_line.cc TARGET_DIRECTORY weft_server PROPERTIES
                            COMPILE_OPTIONS -O0)
