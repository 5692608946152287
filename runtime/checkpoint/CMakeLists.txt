find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

add_library(weft_checkpoint
  checkpoint.cc expansion.cc experts.cc generation_defaults.cc joining.cc layer_finder.cc linear.cc
  module_patterns.cc name_expression.cc packed_matrix.cc parallel.cc peft.cc quantization_config.cc
  quantize.cc safetensors.cc
  selection.cc tensor_file.cc tensor_finder.cc tensor_reader.cc text_model.cc weight_files.cc
  formats/awq.cc formats/floats.cc formats/fp8.cc formats/gguf.cc formats/gptq.cc
  formats/integers.cc formats/module.cc formats/mxfp4.cc formats/nvfp4.cc formats/pack_quantized.cc
  gguf/architectures.cc gguf/config.cc gguf/files.cc gguf/generation.cc gguf/header.cc
  gguf/tensors.cc gguf/types.cc
  settings/compressed_tensors.cc settings/gptq_and_awq.cc settings/minifloats.cc
  settings/settings.cc)
target_link_libraries(weft_checkpoint PUBLIC weft_base
  PRIVATE weft_reference PkgConfig::PCRE2 PkgConfig::XXHASH Threads::Threads)

# Most of this runs once, so optimizing it would only slow the build. But every weight passes through
# the loops of these files, which the compiler vectorizes only with these options.
target_compile_options(weft_checkpoint PRIVATE -O1)
set_source_files_properties(formats/awq.cc formats/floats.cc formats/gguf.cc formats/gptq.cc
                            formats/integers.cc formats/pack_quantized.cc packed_matrix.cc
                            quantize.cc tensor_reader.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
