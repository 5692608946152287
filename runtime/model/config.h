#pragma once

#include <string>

#include "kernels/tensor.h"

namespace weft {

// What is true of a model as a whole. All else belongs to its layers.
struct ModelConfig {
  std::string architecture;  // config.json's model_type, such as "llama".
  int layers = 0;
  int hidden_size = 0;
  int vocabulary = 0;         // Rows of the head, which may be more than the tokenizer has.
  int context = 0;            // The longest sequence that the model is made for.
  DType dtype = DType::kF32;  // Of the checkpoint's float weights.
  // Its activations outgrow f16, even if its weights are stored in that type.
  bool overflows_f16 = false;
  // The settings say so, whatever `dtype` is. It may then need that type's range.
  bool made_in_bf16 = false;
};

}  // namespace weft
