weft_server_sources(AS_ONE errors.cc message.cc request.cc routes.cc)
