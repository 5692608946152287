find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_generator adapter_set.cc constraints.cc defaults.cc device.cc device_model.cc
                           fingerprint.cc generator.cc memory_plan.cc proof.cc sequence_specs.cc
                           sizing.cc text_generation.cc validate.cc)
target_link_libraries(weft_generator PUBLIC weft_engine weft_model weft_chat weft_cpu weft_cuda
                                     PRIVATE weft_constraint PkgConfig::xxhash)
# The fingerprint knows the build by this.
target_link_options(weft_generator INTERFACE LINKER:--build-id)
