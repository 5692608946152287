#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/machine.h"

namespace weft::cpu {

// The most scratch memory that some layers need.
struct LinearNeeds {
  size_t row_blocks = 0;
  size_t thread_bytes = 0;
};

struct LinearScratch {
  LinearScratch(Machine& machine, const LinearNeeds& needs, int rows);

  size_t thread_bytes;
  Memory blocks;
  Memory unpacked;
};

class PackedLinear final : public LinearLayer {
 public:
  PackedLinear(Machine& machine, const LinearWeights& weights);

  size_t bytes() const override;

  LinearNeeds needs() const;

  void Apply(Tensor in, Tensor out, Combine combine, const LinearScratch& scratch) const;

  // The weights of one of the matrix's outputs.
  void Embed(int output, std::span<float> out) const;

 private:
  template <typename Form>
  void PackAll(const Form& matrix, const std::vector<float>& bias);

  Machine& machine_;
  Activation activation_;
  int inputs_ = 0;
  int outputs_ = 0;  // After the activation.
  int panel_count_ = 0;
  Panels panels_{};
  Memory memory_;
  std::vector<float> bias_;
  std::vector<int32_t> input_order_;
};

}  // namespace weft::cpu
