file(GLOB assets CONFIGURE_DEPENDS assets/*.css assets/*.html assets/*.js assets/*.svg)
weft_embed(weft_server page ${assets})
weft_server_sources(routes.cc)
