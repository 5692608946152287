weft_server_sources(AS_ONE settings.cc writer.cc)
