weft_server_sources(admin_routes.cc answers.cc browser_guard.cc errors.cc framing.cc
                    http_server.cc request_parser.cc)
