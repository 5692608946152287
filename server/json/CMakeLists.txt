weft_server_sources(AS_ONE field_names.cc settings.cc writer.cc)
