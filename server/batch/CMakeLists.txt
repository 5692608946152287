weft_server_sources(AS_ONE job.cc line_file.cc local_routes.cc prefix_order.cc requests.cc
                    results.cc)
