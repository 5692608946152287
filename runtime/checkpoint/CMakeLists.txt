find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

add_library(weft_checkpoint
  checkpoint.cc formats.cc generation_defaults.cc layer_finder.cc linear.cc packed_matrix.cc
  parallel.cc quantization_config.cc quantize.cc safetensors.cc tensor_reader.cc weight_files.cc)
target_link_libraries(weft_checkpoint PUBLIC weft_base PRIVATE PkgConfig::XXHASH Threads::Threads)

# Most of this runs once, so optimizing it would only slow the build. But every weight passes through
# the loops of these four files, which the compiler vectorizes only with these options.
target_compile_options(weft_checkpoint PRIVATE -O1)
set_source_files_properties(formats.cc packed_matrix.cc quantize.cc tensor_reader.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
