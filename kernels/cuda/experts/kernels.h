// What the .cu files of this folder hand out.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/tensor.h"
#include "kernels/weights.h"

namespace weft::cuda {

// A Routing in device memory.
struct RoutingView {
  Routing::Score score = Routing::Score::kSoftmax;
  int experts = 0;
  int chosen = 0;
  bool renormalizes = true;
  int groups = 1;
  int chosen_groups = 1;
  const float* biases = nullptr;  // May be null.
  const float* gains = nullptr;
};

// One of a row's experts.
struct Pick {
  static constexpr int32_t kNoExpert = -1;

  int32_t expert = kNoExpert;
  int32_t turn = 0;  // How many rows picked that expert earlier. It changes no bit of any result.
  float weight = 0;
};

// The matmuls have a row for each pick, and those of one expert are consecutive.
struct Grouping {
  int chosen = 0;
  Pick* picks = nullptr;      // [rows][chosen], by rising expert.
  int32_t* starts = nullptr;  // Each expert's first row.

  constexpr int64_t PlaceOf(const Pick& pick) const { return starts[pick.expert] + pick.turn; }
};

// Zero between launches.
struct RouteCounts {
  uint32_t picks[Routing::kMostExperts];
  uint32_t rows_done;
};

// The grid has a block of one warp for each row.
struct RouteParams {
  RoutingView routing;
  Tensor logits;
  const int32_t* real_rows = nullptr;  // If set, the rows from this one on pick nothing.
  RouteCounts* counts = nullptr;
  Grouping grouping;
  RowRun* runs = nullptr;
  int run_count = 0;  // Those that are left over become empty.
  int run_rows = 0;
};
inline constexpr int kRouteThreads = 32;
Kernel<RouteParams> RouteKernel();

inline constexpr int kRowThreads = 256;

// Copies each pick's inputs to its row of `out`. The grid has a block for each pick.
struct SpreadParams {
  Grouping grouping;
  Tensor in;
  bool is_grouped = false;         // Whether `in` too has a row for each pick.
  const int32_t* order = nullptr;  // [experts][out.columns], or null.
  Tensor out;
};
Kernel<SpreadParams> SpreadKernel();

// Weighs and adds the f32 results of each row's picks. The grid is (rows, columns / kRowThreads).
struct CollectParams {
  Grouping grouping;
  Tensor results;
  bool adds = false;
  Tensor out;
};
Kernel<CollectParams> CollectKernel();

}  // namespace weft::cuda
