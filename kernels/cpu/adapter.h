#pragma once

#include <cstddef>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"

namespace weft::cpu {

// An adapter's matrices as panels, in one mapping and in the order that a step reads them.
class PackedAdapter final : public Adapter {
 public:
  struct Term {
    Panels up;
    int first_rank;  // Among the outputs of Site::down.
    int first_output;
    int outputs;
    float scale;
  };

  struct Site {
    Panels down = {};  // Of all the terms, one after the other.
    int rank = 0;      // Their sum; 0 if there are none.
    std::vector<Term> terms;
  };

  static LoadedAdapter Load(const AdapterWeights& weights, const Kernels& kernels);

  size_t bytes() const override { return memory_.bytes(); }
  const Site& at(int site) const { return sites_.at(site); }

 private:
  std::vector<Site> sites_;
  Memory memory_;
};

}  // namespace weft::cpu
