weft_server_sources(call.cc client.cc convert.cc grpc_server.cc handover.cc health_service.cc
                    http_probe.cc inference_service.cc tls_credentials.cc)
