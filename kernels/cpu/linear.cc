#include "kernels/cpu/linear.h"

#include <algorithm>
#include <variant>

#include "kernels/cpu/packing.h"

namespace weft::cpu {
namespace {

// A band of rows meets every panel, so its inputs should stay in the L2 cache. But each band reads
// all the weights, so it must not be too low either.
constexpr size_t kBandBytes = size_t{192} << 10;
constexpr int kLeastBandRows = 48;
// Multiply-adds in a task: enough to hide the cost of taking it.
constexpr int64_t kTaskProducts = 1 << 15;

}  // namespace

LinearScratch::LinearScratch(Machine& machine, const LinearNeeds& needs, int rows)
    : thread_bytes(needs.thread_bytes),
      blocks(machine.allocator.Dense(sizeof(InputBlock) * needs.row_blocks * rows, "activations")),
      unpacked(machine.allocator.Dense(thread_bytes * machine.pool.threads(), "unpacked weights")) {
}

PackedLinear::PackedLinear(Machine& machine, const LinearWeights& weights)
    : machine_(machine), activation_(weights.activation) {
  std::visit(
      [&](const auto& matrix) {
        if constexpr (!requires { matrix.format; }) PackAll(matrix, weights.bias); /* PENDING */
      },
      weights.matrix);
  if (const auto* matrix = std::get_if<QuantizedMatrix>(&weights.matrix)) {
    input_order_ = matrix->input_order;
  }
  for (const int32_t input : input_order_) {
    WEFT_CHECK(input >= QuantizedMatrix::kZeroInput && input < inputs_);
  }
}

template <typename Form>
void PackedLinear::PackAll(const Form& matrix, const std::vector<float>& bias) {
  const int parts = activation_ == Activation::kSiluGate ? 2 : 1;
  WEFT_CHECK(matrix.inputs > 0 && matrix.outputs > 0 && matrix.outputs % parts == 0);
  WEFT_CHECK(bias.empty() || bias.size() == matrix.outputs);
  inputs_ = matrix.inputs;
  outputs_ = matrix.outputs / parts;
  const int columns = 2 * machine_.kernels.lanes;
  panel_count_ = CeilDiv(matrix.outputs, columns);
  panels_ = LayOut(matrix, columns);
  memory_ = machine_.allocator.Weights(panel_count_ * panels_.panel_bytes);
  if (machine_.failed()) return;
  panels_.data = memory_.as<std::byte>();
  if (!bias.empty()) bias_.resize(static_cast<size_t>(panel_count_) * columns);

  machine_.pool.ForEach(panel_count_, [&](int panel, int /*thread*/) {
    int outputs[2 * kMostLanes];
    for (int column = 0; column < columns; ++column) {
      outputs[column] = OutputAt(panel, column, columns, matrix.outputs, activation_);
      if (!bias.empty() && outputs[column] != kNone) {
        bias_[panel * columns + column] = bias[outputs[column]];
      }
    }
    Pack(matrix, panels_, std::span(outputs, columns),
         memory_.as<std::byte>() + panel * panels_.panel_bytes);
  });
}

size_t PackedLinear::bytes() const {
  return memory_.bytes() + std::span(bias_).size_bytes() + std::span(input_order_).size_bytes();
}

LinearNeeds PackedLinear::needs() const {
  if (panels_.bits == 0) return {};
  return {static_cast<size_t>(panels_.depth / kBlockInputs), 2 * panels_.panel_bytes};
}

void PackedLinear::Apply(Tensor in, Tensor out, Combine combine,
                         const LinearScratch& scratch) const {
  WEFT_CHECK(in.columns == inputs_ && out.columns == outputs_ && in.rows == out.rows);
  const size_t row_blocks = needs().row_blocks;
  WEFT_CHECK(sizeof(InputBlock) * row_blocks * in.rows <= scratch.blocks.bytes());
  WEFT_CHECK(needs().thread_bytes <= scratch.thread_bytes);
  if (in.rows == 0) return;
  const Kernels& kernels = machine_.kernels;
  const auto task_for = [&](int first_row, int end_row) {
    return LinearTask{.weights = panels_,
                      .input_order = input_order_.empty() ? nullptr : input_order_.data(),
                      .bias = bias_.empty() ? nullptr : bias_.data(),
                      .activation = activation_,
                      .combine = combine,
                      .rows = end_row - first_row,
                      .outputs = outputs_,
                      .in = RowOf(in, first_row),
                      .in_stride = in.stride,
                      .blocks = scratch.blocks.as<InputBlock>() + first_row * row_blocks,
                      .out = RowOf(out, first_row),
                      .out_stride = out.stride};
  };

  if (row_blocks > 0) {
    machine_.pool.ForEachRange(in.rows, RoundUp(RowsPerTask(inputs_), kernels.tile_rows),
                               [&](int first, int end) { kernels.quantize(task_for(first, end)); });
  }

  const size_t row_bytes =
      row_blocks > 0 ? row_blocks * sizeof(InputBlock) : inputs_ * sizeof(float);
  const int most_rows = std::max<int>(kLeastBandRows, kBandBytes / row_bytes);
  const int band_rows = RoundUp(CeilDiv(in.rows, CeilDiv(in.rows, most_rows)), kernels.tile_rows);
  // So few rows wait for memory, not for arithmetic.
  const int streams = row_blocks > 0 && in.rows <= kernels.tile_rows ? kMostStreams : 1;
  const int stream_panels = CeilDiv(panel_count_, streams);
  const int64_t panel_products =
      int64_t{std::min(band_rows, in.rows)} * inputs_ * panels_.columns * streams;
  const int task_panels = static_cast<int>(CeilDiv(kTaskProducts, panel_products));
  const int band_tasks = CeilDiv(stream_panels, task_panels);
  machine_.pool.ForEach(CeilDiv(in.rows, band_rows) * band_tasks, [&](int task, int thread) {
    const int row = task / band_tasks * band_rows;
    LinearTask band = task_for(row, std::min(row + band_rows, in.rows));
    band.stream_panels = stream_panels;
    band.unpacked = scratch.unpacked.as<std::byte>() + thread * scratch.thread_bytes;
    const int first = task % band_tasks * task_panels;
    for (int panel = first; panel < std::min(first + task_panels, stream_panels); ++panel) {
      band.streams = CeilDiv(panel_count_ - panel, stream_panels);
      kernels.multiply(band, panel);
    }
  });
}

void PackedLinear::Embed(int output, std::span<float> out) const {
  WEFT_CHECK(input_order_.empty() && activation_ != Activation::kSiluGate);
  WEFT_CHECK(output >= 0 && output < outputs_ && out.size() == inputs_);
  UnpackColumn(panels_, output, out.data());
}

}  // namespace weft::cpu
