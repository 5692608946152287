weft_server_sources(AS_ONE exchange.cc exchange_group.cc field_paths.cc intake.cc
                    reader_watchdog.cc request_record.cc service.cc span_builder.cc ticker.cc
                    whole_reply.cc)
set_source_files_properties(service.cc TARGET_DIRECTORY weft_server PROPERTIES
                            COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
