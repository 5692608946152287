#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/linear.h"

namespace weft::cpu {

// A layer, and how many rows it takes.
struct Product {
  const PackedLinear* layer;
  int rows;
};

// Cuts linear layers into tasks and runs them. It owns their scratch memory.
class Multiplier {
 public:
  // For up to `rows` rows in all, of layers that `needs` covers.
  Multiplier(Machine& machine, const ScratchNeeds& needs, int rows);

  // The products take the rows of `out` in turn, and all run in one parallel loop. Row i reads row
  // in_rows[i] of `in`, or row i if `in_rows` is empty.
  void Multiply(std::span<const Product> products, Tensor in, std::span<const int32_t> in_rows,
                Tensor out, Combine combine);

  // The same for products that each have their own views. Nothing is read or written until
  // RunQueued(). `addends` is as in LinearTask.
  void Queue(const PackedLinear& layer, Tensor in, Tensor out, Combine combine = Combine::kStore,
             std::span<const int32_t> in_rows = {}, const float* const* addends = nullptr);
  void RunQueued();

 private:
  // A product is cut into bands of rows, and each band into tasks of a few panels of each stream.
  struct Plan {
    LinearTask task;
    int panels;
    int band_rows;
    int band_tasks;
    int task_panels;
    // Where it starts among those of all the products.
    int first_tile;
    int first_task;
  };
  // Of the queued products together.
  struct Totals {
    int rows = 0;
    int tiles = 0;
    int tasks = 0;
    size_t blocks = 0;
  };

  Plan PlanFor(const LinearTask& task, int panels) const;
  void QuantizeTile(int tile) const;
  void RunTask(int index, int thread) const;

  Machine& machine_;
  size_t thread_bytes_;
  Memory blocks_;
  Memory unpacked_;
  std::vector<Plan> plans_;
  Totals queued_;
};

}  // namespace weft::cpu
