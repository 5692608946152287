find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

add_library(weft_checkpoint
  checkpoint.cc formats.cc generation_defaults.cc layer_finder.cc linear.cc packed_matrix.cc
  parallel.cc quantization_config.cc quantize.cc safetensors.cc settings.cc tensor_reader.cc)
target_link_libraries(weft_checkpoint PUBLIC weft_base PRIVATE PkgConfig::XXHASH Threads::Threads)

# Every weight passes through these loops, which the compiler vectorizes only with these options.
set_source_files_properties(formats.cc packed_matrix.cc quantize.cc tensor_reader.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
