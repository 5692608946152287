weft_server_sources(AS_ONE chat_fields.cc constraints.cc field_names.cc settings.cc writer.cc)
