weft_server_sources(api_keys.cc security.cc tls.cc)
