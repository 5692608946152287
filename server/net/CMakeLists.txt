weft_server_sources(AS_ONE acceptor.cc address.cc url.cc)
