weft_server_sources(AS_ONE choices.cc completion.cc errors.cc request.cc routes.cc)
