#pragma once

#include <functional>

#include "kernels/cuda/base/context.h"

namespace weft::cuda {

// Launches that are recorded once and replayed with a single call.
class Graph {
 public:
  // Records what `queue` launches, and runs none of it.
  Graph(Context& context, const std::function<void()>& queue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void Launch();

 private:
  Context& context_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace weft::cuda
