weft_server_sources(AS_ONE reader.cc settings.cc writer.cc)
