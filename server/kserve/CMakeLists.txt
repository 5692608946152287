weft_server_sources(AS_ONE infer.cc kserve_service.cc reply.cc request.cc tensors.cc)
