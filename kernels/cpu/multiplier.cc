#include "kernels/cpu/multiplier.h"

#include <algorithm>
#include <iterator>

namespace weft::cpu {
namespace {

// A band of rows meets every panel, so its inputs should stay in the L2 cache. But each band reads
// all the weights, so it must not be too low either.
constexpr size_t kBandBytes = size_t{192} << 10;
constexpr int kLeastBandRows = 48;
// Multiply-adds in a task: enough to hide the cost of taking it.
constexpr int64_t kTaskProducts = 1 << 15;

// Up to `count` rows, from the start of a tile on.
LinearTask RowsOf(LinearTask task, int64_t first, int count) {
  task.rows = std::min<int>(count, task.rows - first);
  if (task.in_rows != nullptr) {
    task.in_rows += first;
  } else {
    task.in += first * task.in_stride;
  }
  if (task.addends != nullptr) task.addends += first;
  task.blocks += first * task.weights.blocks;
  task.out += first * task.out_stride;
  return task;
}

}  // namespace

Multiplier::Multiplier(Machine& machine, const ScratchNeeds& needs, int rows)
    : machine_(machine),
      thread_bytes_(needs.thread_bytes),
      blocks_(machine.allocator.Dense(sizeof(InputBlock) * needs.row_blocks * rows, "activations")),
      unpacked_(
          machine.allocator.Dense(thread_bytes_ * machine.pool.threads(), "unpacked weights")) {
  int products = std::max(1, needs.experts);
  for (const LatentShape& shape : needs.latents) products = std::max(products, shape.heads);
  plans_.reserve(products);
}

void Multiplier::Multiply(std::span<const Product> products, Tensor in,
                          std::span<const int32_t> in_rows, Tensor out, Combine combine) {
  WEFT_CHECK(out.rows == (in_rows.empty() ? in.rows : in_rows.size()));
  if (out.rows == 0) return;
  int row = 0;
  for (const auto [layer, rows] : products) {
    if (in_rows.empty()) {
      Queue(*layer, in.Rows(row, rows), out.Rows(row, rows), combine);
    } else {
      Queue(*layer, in, out.Rows(row, rows), combine, in_rows.subspan(row, rows));
    }
    row += rows;
  }
  WEFT_CHECK(row == out.rows);
  RunQueued();
}

void Multiplier::Queue(const PackedLinear& layer, Tensor in, Tensor out, Combine combine,
                       std::span<const int32_t> in_rows, const float* const* addends) {
  WEFT_CHECK(in.columns == layer.inputs() && out.columns == layer.outputs());
  WEFT_CHECK(layer.needs().thread_bytes <= thread_bytes_ && plans_.size() < plans_.capacity());
  LinearTask task = layer.task();
  task.addends = addends;
  task.combine = combine;
  task.rows = out.rows;
  task.in = RowOf(in, 0);
  task.in_stride = in.stride;
  task.in_rows = in_rows.empty() ? nullptr : in_rows.data();
  task.blocks = blocks_.as<InputBlock>() + queued_.blocks;
  task.out = RowOf(out, 0);
  task.out_stride = out.stride;
  Plan& plan = plans_.emplace_back(PlanFor(task, layer.panel_count()));
  plan.first_tile = queued_.tiles;
  plan.first_task = queued_.tasks;
  queued_.rows += task.rows;
  queued_.blocks += static_cast<size_t>(task.rows) * task.weights.blocks;
  if (task.weights.blocks > 0) queued_.tiles += CeilDiv(task.rows, machine_.kernels.tile_rows);
  queued_.tasks += CeilDiv(task.rows, plan.band_rows) * plan.band_tasks;
}

void Multiplier::RunQueued() {
  WEFT_CHECK(sizeof(InputBlock) * queued_.blocks <= blocks_.bytes());
  if (const int tiles = queued_.tiles; tiles > 0) {
    const int task_tiles = CeilDiv(RowsPerTask(plans_[0].task.weights.depth) * tiles, queued_.rows);
    machine_.pool.ForEachRange(tiles, task_tiles, [&](int first, int end) {
      for (int tile = first; tile < end; ++tile) QuantizeTile(tile);
    });
  }
  machine_.pool.ForEach(queued_.tasks, [&](int index, int thread) { RunTask(index, thread); });
  plans_.clear();
  queued_ = {};
}

Multiplier::Plan Multiplier::PlanFor(const LinearTask& task, int panels) const {
  const Panels& weights = task.weights;
  const int tile_rows = machine_.kernels.tile_rows;
  const size_t row_bytes =
      weights.blocks > 0 ? weights.blocks * sizeof(InputBlock) : weights.depth * sizeof(float);
  const int most_rows = std::max<int>(kLeastBandRows, kBandBytes / row_bytes);
  Plan plan{task, panels, RoundUp(CeilDiv(task.rows, CeilDiv(task.rows, most_rows)), tile_rows)};
  // So few rows wait for memory, not for arithmetic.
  const int streams = task.rows <= (weights.blocks > 0 ? tile_rows : 1) ? kMostStreams : 1;
  plan.task.stream_panels = CeilDiv(panels, streams);
  const int64_t panel_products =
      int64_t{std::min(plan.band_rows, task.rows)} * weights.depth * weights.columns * streams;
  plan.task_panels = static_cast<int>(CeilDiv(kTaskProducts, panel_products));
  plan.band_tasks = CeilDiv(plan.task.stream_panels, plan.task_panels);
  return plan;
}

void Multiplier::QuantizeTile(int tile) const {
  const Plan& plan = *std::prev(std::ranges::upper_bound(plans_, tile, {}, &Plan::first_tile));
  const int rows = machine_.kernels.tile_rows;
  machine_.kernels.quantize(RowsOf(plan.task, int64_t{tile - plan.first_tile} * rows, rows));
}

void Multiplier::RunTask(int index, int thread) const {
  const Plan& plan = *std::prev(std::ranges::upper_bound(plans_, index, {}, &Plan::first_task));
  index -= plan.first_task;
  LinearTask band =
      RowsOf(plan.task, int64_t{index / plan.band_tasks} * plan.band_rows, plan.band_rows);
  band.unpacked = unpacked_.as<std::byte>() + thread * thread_bytes_;
  const int first = index % plan.band_tasks * plan.task_panels;
  for (int panel = first; panel < std::min(first + plan.task_panels, band.stream_panels); ++panel) {
    band.streams = CeilDiv(plan.panels - panel, band.stream_panels);
    machine_.kernels.multiply(band, panel);
  }
}

}  // namespace weft::cpu
