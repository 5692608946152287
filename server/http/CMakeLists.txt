weft_server_sources(admin_routes.cc errors.cc http_server.cc wire.cc)
