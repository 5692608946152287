#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/adapter.h"
#include "kernels/cpu/linear.h"

namespace weft::cpu {

// Computes what the adapters of a batch's rows add to a linear layer, ahead of its own product.
class AdapterTerms {
 public:
  // For up to `rows` rows, of layers that `needs` covers.
  AdapterTerms(Machine& machine, const ScratchNeeds& needs, int rows);

  // Call it once for each batch.
  void GroupRows(const Batch& batch);

  // Gives LinearTask::addends, valid until the next call.
  const float* const* Compute(const PackedLinear& layer, Tensor in);

 private:
  // Some of the rows that share an adapter, which therefore read its weights together.
  struct Band {
    const PackedAdapter* adapter;
    const int32_t* rows;
    int count;
  };

  // One layer's terms.
  struct Work {
    int site;
    Tensor in;
    int64_t reduced_stride;
    int64_t sums_stride;
  };

  // A part of a band's product with the down matrices, and then with the up matrices.
  void Reduce(const Work& work, const Band& band, int part) const;
  void Expand(const Work& work, const Band& band, int part) const;

  Machine& machine_;
  Memory reduced_;  // Each row's products with the down matrices.
  Memory sums_;
  std::vector<int32_t> rows_;  // Those that have an adapter, grouped by it.
  std::vector<Band> bands_;
  std::vector<const float*> addends_;
};

}  // namespace weft::cpu
