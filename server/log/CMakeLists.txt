weft_server_sources(log.cc)
