#include "kernels/cpu/linear.h"

#include <algorithm>
#include <variant>

#include "kernels/cpu/packing.h"

namespace weft::cpu {

void ScratchNeeds::Include(const ScratchNeeds& other) {
  row_blocks = std::max(row_blocks, other.row_blocks);
  thread_bytes = std::max(thread_bytes, other.thread_bytes);
  site_outputs = std::max(site_outputs, other.site_outputs);
  experts = std::max(experts, other.experts);
  chosen_experts = std::max(chosen_experts, other.chosen_experts);
  expert_width = std::max(expert_width, other.expert_width);
  expert_outputs = std::max(expert_outputs, other.expert_outputs);
  for (const LatentShape& shape : other.latents) {
    if (std::ranges::count(latents, shape) == 0) latents.push_back(shape);
  }
}

PackedLinear::PackedLinear(Machine& machine, const LinearWeights& weights)
    : task_{.activation = weights.activation,
            .gated = IsGated(weights.activation),
            .cap = weights.cap,
            .gain = weights.gain},
      site_(weights.site) {
  std::visit([&](const auto& matrix) { PackAll(machine, matrix); }, weights.matrix);
  if (!weights.bias.empty()) {
    bias_ = InPanelOrder(weights.bias);
    task_.bias = bias_.data();
  }
  const auto* integers = std::get_if<QuantizedMatrix>(&weights.matrix);
  if (integers != nullptr && !integers->input_order.empty()) {
    input_order_ = integers->input_order;
    for (const int32_t input : input_order_) {
      WEFT_CHECK(input >= QuantizedMatrix::kZeroInput && input < inputs_);
    }
    task_.input_order = input_order_.data();
  }
  if (task_.weights.encoding == Encoding::kNvFp4) {
    const auto& matrix = std::get<MinifloatMatrix>(weights.matrix);
    output_scales_ = InPanelOrder(matrix.output_scales.empty() ? std::vector(matrix.outputs, 1.0f)
                                                               : matrix.output_scales);
    for (float& scale : output_scales_) scale /= kFp8Fraction;
    task_.output_scales = output_scales_.data();
  }
}

template <typename Form>
void PackedLinear::PackAll(Machine& machine, const Form& matrix) {
  const int parts = task_.gated ? 2 : 1;
  WEFT_CHECK(matrix.inputs > 0 && matrix.outputs > 0 && matrix.outputs % parts == 0);
  inputs_ = matrix.inputs;
  task_.outputs = matrix.outputs / parts;
  const int columns = 2 * machine.kernels.lanes;
  panel_count_ = CeilDiv(matrix.outputs, columns);
  Panels& panels = task_.weights = LayOut(matrix, columns);
  memory_ = machine.allocator.Weights(panel_count_ * panels.panel_bytes);
  if (machine.failed()) return;
  panels.data = memory_.as<std::byte>();

  machine.pool.ForEach(panel_count_, [&](int panel, int /*thread*/) {
    int outputs[2 * kMostLanes];
    for (int column = 0; column < columns; ++column) {
      outputs[column] = OutputAt(panel, column, columns, matrix.outputs, task_.gated);
    }
    Pack(matrix, panels, std::span(outputs, columns),
         memory_.as<std::byte>() + panel * panels.panel_bytes);
  });
}

std::vector<float> PackedLinear::InPanelOrder(std::span<const float> values) const {
  const int count = matrix_outputs();
  WEFT_CHECK(values.size() == count);
  const int columns = task_.weights.columns;
  std::vector<float> ordered(static_cast<size_t>(panel_count_) * columns);
  for (int i = 0; i < ordered.size(); ++i) {
    const int output = OutputAt(i / columns, i % columns, columns, count, task_.gated);
    if (output != kNone) ordered[i] = values[output];
  }
  return ordered;
}

size_t PackedLinear::bytes() const {
  return memory_.bytes() + std::span(output_scales_).size_bytes() + std::span(bias_).size_bytes() +
         std::span(input_order_).size_bytes();
}

ScratchNeeds PackedLinear::needs() const {
  const Panels& panels = task_.weights;
  const size_t unpacked = panels.blocks > 0 ? kUnpackedPanels * panels.panel_bytes : 0;
  return {.row_blocks = static_cast<size_t>(panels.blocks),
          .thread_bytes = RoundUp(unpacked, size_t{64}),
          .site_outputs = site_ == kNone ? 0 : matrix_outputs()};
}

void PackedLinear::Embed(int output, float gain, std::span<float> out) const {
  WEFT_CHECK(input_order_.empty() && !task_.gated);
  WEFT_CHECK(output >= 0 && output < outputs() && out.size() == inputs_);
  UnpackColumn(task_.weights, output, out.data());
  for (float& x : out) x *= gain;
}

}  // namespace weft::cpu
