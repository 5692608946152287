weft_embed(weft_server moving ${PROJECT_SOURCE_DIR}/docs/moving.md)
weft_server_sources(command_line.cc keyboard.cc line_editor.cc)
weft_server_sources(AS_ONE asking.cc batch.cc bench.cc command.cc conversation.cc generate.cc
                    hints.cc interruption.cc loading.cc loading_flags.cc main.cc models.cc
                    progress.cc reply_printer.cc run.cc serve.cc serve_flags.cc server_address.cc
                    start_again.cc stop_signals.cc variables.cc)
# It runs once, and optimizing CLI11 would triple its compile time.
set_source_files_properties(command_line.cc TARGET_DIRECTORY weft_server PROPERTIES
                            COMPILE_OPTIONS -O0)
