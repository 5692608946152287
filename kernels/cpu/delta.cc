#include "kernels/cpu/delta.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/subnormals.h"

namespace weft::cpu {
namespace {

constexpr int kTaps = DeltaShape::kTaps;
constexpr int kCellColumns = DeltaShape::kCellColumns;
// A task keeps a cell or a head's last inputs on its stack.
constexpr int kLargestHead = 512;

// The query heads, the key heads and the value heads, in that order.
struct ConvolvedHead {
  int64_t first_channel;
  int channels;
  float length;  // As in ConvolutionTask.
};

int ConvolvedHeads(const DeltaShape& shape) { return 2 * shape.key_heads + shape.value_heads; }

ConvolvedHead FindHead(const DeltaShape& shape, int64_t head) {
  if (const int64_t value_head = head - int64_t{2} * shape.key_heads; value_head >= 0) {
    return {int64_t{2} * shape.keys() + value_head * shape.value_size, shape.value_size, 0};
  }
  return {head * shape.key_size, shape.key_size,
          head < shape.key_heads ? 1 / std::sqrt(static_cast<float>(shape.key_size)) : 1};
}

int MatrixCells(const DeltaShape& shape) { return shape.values() / kCellColumns; }

float* FindCell(const DeltaCall& call, int32_t state, int cell) {
  const DeltaShape& shape = call.layer.shape;
  const int index = call.state_layer * shape.cells() + cell;
  const int page_cells = static_cast<int>(call.pages.page_bytes() / shape.cell_bytes());
  std::byte* page = call.pages.Page(call.batch.state_pages[state + index / page_cells]);
  return reinterpret_cast<float*>(page + index % page_cells * shape.cell_bytes());
}

// Calls body(floats in the state, floats before them, count) over a head's last inputs.
template <typename Body>
void ForEachHistoryPiece(const DeltaCall& call, int32_t state, const ConvolvedHead& head,
                         Body body) {
  const DeltaShape& shape = call.layer.shape;
  const int cell_floats = shape.key_size * kCellColumns;
  const int floats = (kTaps - 1) * head.channels;
  for (int done = 0; done < floats;) {
    const int at = (kTaps - 1) * static_cast<int>(head.first_channel) + done;
    const int count = std::min(floats - done, cell_floats - at % cell_floats);
    body(FindCell(call, state, MatrixCells(shape) + at / cell_floats) + at % cell_floats, done,
         count);
    done += count;
  }
}

// Cuts a sequence's rows after each store, and calls body(first row, rows, state to store or
// kNone).
template <typename Body>
void ForEachRun(const Batch& batch, int sequence, Body body) {
  const int start = batch.cu_seqlens[sequence];
  int done = 0;
  for (const StateUse::Store& store : batch.states[sequence].stores) {
    if (store.state == kNone) continue;
    body(start + done, store.rows - done, store.state);
    done = store.rows;
  }
  const int rest = batch.cu_seqlens[sequence + 1] - start - done;
  if (rest > 0) body(start + done, rest, kNone);
}

void ConvolveHead(const Kernels& kernels, const DeltaCall& call, int sequence, int index) {
  const ConvolvedHead head = FindHead(call.layer.shape, index);
  alignas(64) float history[(kTaps - 1) * kLargestHead];
  if (const int32_t from = call.batch.states[sequence].from; from == kNone) {
    std::fill_n(history, (kTaps - 1) * head.channels, 0.0f);
  } else {
    ForEachHistoryPiece(call, from, head, [&](const float* piece, int first, int count) {
      std::copy_n(piece, count, history + first);
    });
  }
  ForEachRun(call.batch, sequence, [&](int row, int rows, int32_t store) {
    kernels.convolve({.taps = &call.layer.taps[kTaps * head.first_channel],
                      .history = history,
                      .channels = head.channels,
                      .length = head.length,
                      .rows = rows,
                      .values = RowOf(call.qkvz, row) + head.first_channel,
                      .stride = call.qkvz.stride});
    if (store == kNone) return;
    ForEachHistoryPiece(call, store, head, [&](float* piece, int first, int count) {
      std::copy_n(history + first, count, piece);
    });
  });
}

// The cell that the task after this one starts from, which the same thread most likely takes.
const float* NextCell(const DeltaCall& call, int sequence, int cell) {
  if (++cell == MatrixCells(call.layer.shape)) {
    cell = 0;
    if (++sequence == call.batch.sequences()) return nullptr;
  }
  const int32_t from = call.batch.states[sequence].from;
  return from == kNone ? nullptr : FindCell(call, from, cell);
}

// A run works right in the cell that it is to leave, so a store costs no copy.
void RecurCell(const Kernels& kernels, const DeltaCall& call, int sequence, int cell) {
  const DeltaShape& shape = call.layer.shape;
  const int column = cell * kCellColumns;
  const int head = column / shape.value_size;
  const int key_column = head / call.layer.heads_in_a_row % shape.key_heads * shape.key_size;
  alignas(64) float unstored[kLargestHead * kCellColumns];
  const int32_t state = call.batch.states[sequence].from;
  if (state == kNone) std::fill_n(unstored, shape.key_size * kCellColumns, 0.0f);
  const float* from = state == kNone ? unstored : FindCell(call, state, cell);
  const float* next = NextCell(call, sequence, cell);
  ForEachRun(call.batch, sequence, [&](int row, int rows, int32_t store) {
    float* to = store == kNone ? unstored : FindCell(call, store, cell);
    float* queries = RowOf(call.qkvz, row);
    float* keys = queries + shape.keys();
    const float* b = RowOf(call.gates, row) + head;
    kernels.recur({.from = from,
                   .to = to,
                   .next_cell = next == nullptr ? to : next,
                   .key_size = shape.key_size,
                   .rows = rows,
                   .queries = queries + key_column,
                   .keys = keys + key_column,
                   .values = keys + shape.keys() + column,
                   .stride = call.qkvz.stride,
                   .b = b,
                   .a = b + shape.value_heads,
                   .gate_stride = call.gates.stride,
                   .decay_rate = call.layer.decay_rates[head],
                   .step_bias = call.layer.step_biases[head]});
    from = to;
  });
}

void NormRow(const Kernels& kernels, const DeltaCall& call, int row) {
  const DeltaShape& shape = call.layer.shape;
  const NormTask norm = HostNorm::TaskFor(call.layer.norm);
  const float* z = RowOf(call.qkvz, row) + shape.convolved();
  const float* results = z - shape.values();
  for (int i = 0; i < shape.values(); i += shape.value_size) {
    kernels.gated_norm(norm, results + i, z + i, RowOf(call.out, row) + i);
  }
}

}  // namespace

std::optional<std::string> PackedDelta::Refuses(const DeltaShape& shape) {
  for (const int size : {shape.key_size, shape.value_size}) {
    if (size > 0 && size <= kLargestHead && size % kCellColumns == 0) continue;
    return "the CPU back end takes DeltaNet heads whose size is a multiple of " +
           std::to_string(kCellColumns) + " up to " + std::to_string(kLargestHead) + ", not " +
           std::to_string(size);
  }
  return std::nullopt;
}

PackedDelta::PackedDelta(const DeltaWeights& weights)
    : shape(weights.shape),
      heads_in_a_row(weights.heads_in_a_row()),
      taps(weights.taps.size()),
      decay_rates(weights.decay_rates),
      step_biases(weights.step_biases),
      norm(weights.norm) {
  WEFT_CHECK(!Refuses(shape) && shape.key_heads > 0 && shape.value_heads % shape.key_heads == 0);
  WEFT_CHECK(taps.size() == size_t{kTaps} * shape.convolved());
  WEFT_CHECK(decay_rates.size() == shape.value_heads && step_biases.size() == shape.value_heads);
  WEFT_CHECK(weights.norm.scale.size() == shape.value_size);
  for (int index = 0; index < ConvolvedHeads(shape); ++index) {
    const ConvolvedHead head = FindHead(shape, index);
    const int64_t start = kTaps * head.first_channel;
    for (int64_t i = 0; i < int64_t{kTaps} * head.channels; ++i) {
      taps[start + i % kTaps * head.channels + i / kTaps] = weights.taps[start + i];
    }
  }
}

size_t PackedDelta::bytes() const {
  return (taps.size() + decay_rates.size() + step_biases.size()) * sizeof(float) + norm.bytes();
}

void RunDeltaRule(Machine& machine, const DeltaCall& call) {
  const DeltaShape& shape = call.layer.shape;
  const int sequences = call.batch.sequences();
  WEFT_CHECK(call.batch.states.size() == sequences && call.state_layer >= 0);
  WEFT_CHECK(call.pages.page_bytes() >= shape.cell_bytes());
  WEFT_CHECK(shape.StatePages(call.state_layer + 1, call.pages.page_bytes()) <= call.state_pages);
  WEFT_CHECK(call.qkvz.columns == shape.convolved() + shape.values());
  WEFT_CHECK(call.gates.columns == 2 * shape.value_heads && call.out.columns == shape.values());
  const int rows = call.batch.cu_seqlens.back();
  WEFT_CHECK(call.qkvz.rows >= rows && call.gates.rows >= rows && call.out.rows >= rows);

  // Without the flush, a state that only decays would turn subnormal on its way to 0.
  const auto for_each_part = [&](int parts, auto run) {
    machine.pool.ForEach(sequences * parts, [&](int task, int /*thread*/) {
      const FlushSubnormals flush;
      run(machine.kernels, call, task / parts, task % parts);
    });
  };
  for_each_part(ConvolvedHeads(shape), ConvolveHead);
  for_each_part(MatrixCells(shape), RecurCell);
  machine.pool.ForEachRange(rows, RowsPerTask(shape.values()), [&](int first, int end) {
    const FlushSubnormals flush;
    for (int row = first; row < end; ++row) NormRow(machine.kernels, call, row);
  });
}

}  // namespace weft::cpu
