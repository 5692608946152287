weft_server_sources(AS_ONE api_keys.cc file_text.cc file_watcher.cc security.cc tls.cc)
