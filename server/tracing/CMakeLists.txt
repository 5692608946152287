weft_server_sources(AS_ONE collector.cc settings.cc span.cc tracer.cc)
