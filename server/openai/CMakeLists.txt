weft_server_sources(AS_ONE choices.cc completion.cc errors.cc logprobs.cc request.cc routes.cc)
