# What weft_attn loads through ctypes. It knows neither Python nor PyTorch.
add_library(weft_attn_python MODULE EXCLUDE_FROM_ALL bridge.cc)
target_link_libraries(weft_attn_python PRIVATE weft_attn_complete)
target_link_options(weft_attn_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(weft_attn_python PROPERTIES OUTPUT_NAME weft_attn CXX_VISIBILITY_PRESET hidden)
if(SKBUILD)
  install(TARGETS weft_attn_python DESTINATION weft_attn COMPONENT python)
endif()
