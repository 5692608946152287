weft_server_sources(metrics.cc process.cc registry.cc)
