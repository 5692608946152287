// Finds a model's linear layers among a checkpoint's tensors. The tensors say which format each
// has.
#pragma once

#include <string>

#include "runtime/checkpoint/stored_linear.h"
#include "runtime/checkpoint/tensor_finder.h"

namespace weft {

class LayerFinder : public TensorFinder {
 public:
  using TensorFinder::TensorFinder;

  bool HasLinear(const std::string& module);
  StoredLinear Linear(const std::string& module, int inputs, int outputs, bool biased);
  // `layer` comes with its sizes and its arrangement.
  StoredLinear Linear(const std::string& module, StoredLinear layer);
  // For a table of embeddings, which only a GGUF file may have quantized.
  StoredLinear Table(const std::string& module, int inputs, int outputs);
};

}  // namespace weft
