add_library(weft_model
  config.cc decoder_weights.cc inspect.cc layout.cc model.cc model_files.cc rotary.cc weight_plan.cc)
target_link_libraries(weft_model PUBLIC weft_checkpoint)
# This code runs once at load, or only queues operations, so more optimization would buy nothing.
target_compile_options(weft_model PRIVATE -O1)
