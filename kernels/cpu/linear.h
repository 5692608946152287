#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/machine.h"

namespace weft::cpu {

// What sizes the scratch memory of some layers: the most that any of them has.
struct ScratchNeeds {
  size_t row_blocks = 0;
  size_t thread_bytes = 0;
  int site_outputs = 0;  // Of a matrix that adapters may add to.
  int experts = 0;
  int chosen_experts = 0;
  int expert_width = 0;
  int expert_outputs = 0;
  std::vector<LatentShape> latents;  // Each shape once.

  void Include(const ScratchNeeds& other);
};

class PackedLinear final : public LinearLayer {
 public:
  PackedLinear(Machine& machine, const LinearWeights& weights);

  size_t bytes() const override;

  ScratchNeeds needs() const;
  int inputs() const { return inputs_; }
  int outputs() const { return task_.outputs; }  // After the activation.
  int matrix_outputs() const { return task_.outputs * (task_.gated ? 2 : 1); }
  int panel_count() const { return panel_count_; }
  int site() const { return site_; }

  // With all that the weights decide, and nothing about rows.
  const LinearTask& task() const { return task_; }

  // `gain` times the weights of one of the matrix's outputs.
  void Embed(int output, float gain, std::span<float> out) const;

 private:
  template <typename Form>
  void PackAll(Machine& machine, const Form& matrix);

  // One value for each of the matrix's outputs, in the order of the panels' columns.
  std::vector<float> InPanelOrder(std::span<const float> values) const;

  LinearTask task_;
  int site_;
  int inputs_ = 0;
  int panel_count_ = 0;
  Memory memory_;
  std::vector<float> output_scales_;
  std::vector<float> bias_;
  std::vector<int32_t> input_order_;
};

}  // namespace weft::cpu
