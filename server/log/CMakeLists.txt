weft_server_sources(line_writer.cc log.cc)
