# Found by name, so that a new family touches only its own file and the list in families.cc.
file(GLOB families CONFIGURE_DEPENDS families/*.cc)
add_library(weft_model
  adapter_weights.cc cache_plan.cc
  inspect.cc inventory.cc layout.cc loaded_weights.cc memory.cc model.cc model_files.cc rotary.cc
  settings_text.cc
  weight_plan.cc layers/attention.cc layers/delta_net.cc layers/ends.cc layers/latent_attention.cc
  layers/layer_inputs.cc
  layers/mixture.cc layers/mlp.cc layers/residual.cc ${families})
target_link_libraries(weft_model PUBLIC weft_checkpoint weft_kv)
# This code runs once at load, or only queues operations, so more optimization would buy nothing.
target_compile_options(weft_model PRIVATE -O1)
