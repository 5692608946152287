weft_server_sources(AS_ONE grpc_target.cc load.cc openai_target.cc workload.cc)
