#include "kernels/cpu/latent.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace weft::cpu {
namespace {

// So many heads repay the transposing of a piece. More would only enlarge the Attender's scratch.
constexpr int kMostWaveHeads = 32;
// With latents of 512 + 64, these take 18 MiB.
constexpr int kMostWaveQueries = 8192;
// Keeps a column's rows out of one cache set.
constexpr int kRowPadding = 16;

int MostHeads(const LatentShape& shape, int rows) {
  return std::clamp(kMostWaveQueries / rows, 1, std::min(shape.heads, kMostWaveHeads));
}

DenseMatrix SomeOutputs(const DenseMatrix& matrix, int first, int count) {
  const size_t row_bytes = matrix.inputs * SizeOf(matrix.dtype);
  const std::byte* start = matrix.values.data() + first * row_bytes;
  return {matrix.inputs, count, matrix.dtype, {start, start + count * row_bytes}};
}

DenseMatrix Transposed(const DenseMatrix& matrix) {
  const size_t size = SizeOf(matrix.dtype);
  DenseMatrix turned{matrix.outputs, matrix.inputs, matrix.dtype,
                     std::vector<std::byte>(matrix.values.size())};
  for (size_t output = 0; output < matrix.outputs; ++output) {
    for (size_t input = 0; input < matrix.inputs; ++input) {
      std::memcpy(&turned.values[(input * matrix.outputs + output) * size],
                  &matrix.values[(output * matrix.inputs + input) * size], size);
    }
  }
  return turned;
}

}  // namespace

PackedLatent::PackedLatent(Machine& machine, const LatentWeights& weights)
    : shape_(weights.shape), scale_(weights.scale), norm_(weights.norm) {
  const DenseMatrix& matrix = weights.expansion;
  const int head_outputs = shape_.key_size + shape_.value_size;
  WEFT_CHECK(matrix.inputs == shape_.latent && matrix.outputs == shape_.heads * head_outputs);
  WEFT_CHECK(weights.norm.scale.size() == shape_.latent);
  for (int first = 0; first < matrix.outputs; first += head_outputs) {
    absorptions_.emplace_back(
        machine, LinearWeights{Transposed(SomeOutputs(matrix, first, shape_.key_size))});
    expansions_.emplace_back(
        machine, LinearWeights{SomeOutputs(matrix, first + shape_.key_size, shape_.value_size)});
  }
}

size_t PackedLatent::bytes() const {
  return norm_.bytes() + shape_.heads * (absorption(0).bytes() + expansion(0).bytes());
}

LatentAttender::LatentAttender(Machine& machine, Multiplier& multiplier, const LatentShape& shape,
                               const BatchLimits& limits)
    : machine_(machine),
      multiplier_(multiplier),
      shape_(shape),
      head_size_(shape.rotated + shape.latent),
      attender_(machine, {MostHeads(shape, 1), 1, head_size_}, limits, shape.rotated) {
  const size_t rows = limits.tokens;
  const size_t queries =
      std::max(rows, std::min<size_t>(kMostWaveQueries, rows * MostHeads(shape, 1)));
  wave_ = machine.allocator.Dense(
      ((queries + rows) * head_size_ + rows * kRowPadding) * sizeof(float), "attention");
}

void LatentAttender::Attend(const Batch& batch, const PackedLatent& layer,
                            const RotaryTable& rotary, const PagedCache& cache, int cache_layer,
                            Tensor queries, Tensor latents, Tensor out) {
  WEFT_CHECK(cache.shape().head_size == shape_.latent && cache.shape().rotated == shape_.rotated);
  WEFT_CHECK(2 * rotary.pairs <= shape_.rotated && latents.columns == head_size_);
  WEFT_CHECK(queries.columns == shape_.heads * (shape_.key_size + shape_.rotated));
  WEFT_CHECK(out.columns == shape_.heads * shape_.value_size);
  const int rows = out.rows;
  WEFT_CHECK(rows == batch.tokens.size() && queries.rows == rows && latents.rows == rows);
  if (rows == 0) return;

  const int wave_heads = CeilDiv(shape_.heads, CeilDiv(shape_.heads, MostHeads(shape_, rows)));
  for (int first = 0; first < shape_.heads; first += wave_heads) {
    const int heads = std::min(wave_heads, shape_.heads - first);
    const bool appends = first == 0;
    const int columns = (heads + (appends ? 1 : 0)) * head_size_;
    const Tensor wave{wave_.as<void>(), DType::kF32, rows, columns, columns + kRowPadding};
    const Tensor absorbed = wave.Columns(0, heads * head_size_);

    AbsorbQueries(layer, first, queries, absorbed);
    if (appends) MakeKeys(layer, latents, wave.Columns(absorbed.columns, head_size_));
    attender_.Attend(batch, {.layer = cache_layer, .scale = layer.scale(), .appends = appends},
                     rotary, cache, wave, absorbed);
    for (int h = 0; h < heads; ++h) {
      multiplier_.Queue(layer.expansion(first + h), absorbed.Columns(h * head_size_, shape_.latent),
                        out.Columns((first + h) * shape_.value_size, shape_.value_size));
    }
    multiplier_.RunQueued();
  }
}

void LatentAttender::AbsorbQueries(const PackedLatent& layer, int first_head, Tensor queries,
                                   Tensor absorbed) {
  const int heads = absorbed.columns / head_size_;
  const int query_size = shape_.key_size + shape_.rotated;
  queries = queries.Columns(first_head * query_size, heads * query_size);
  for (int h = 0; h < heads; ++h) {
    multiplier_.Queue(layer.absorption(first_head + h),
                      queries.Columns(h * query_size, shape_.key_size),
                      absorbed.Columns(h * head_size_ + shape_.rotated, shape_.latent));
  }
  multiplier_.RunQueued();
  const auto copy_rotated = [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      for (int64_t h = 0; h < heads; ++h) {
        std::copy_n(RowOf(queries, row) + h * query_size + shape_.key_size, shape_.rotated,
                    RowOf(absorbed, row) + h * head_size_);
      }
    }
  };
  machine_.pool.ForEachRange(queries.rows, RowsPerTask(heads * shape_.rotated), copy_rotated);
}

void LatentAttender::MakeKeys(const PackedLatent& layer, Tensor latents, Tensor keys) {
  const NormTask norm = HostNorm::TaskFor(layer.norm());
  machine_.pool.ForEachRange(keys.rows, RowsPerTask(head_size_), [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      std::copy_n(RowOf(latents, row) + shape_.latent, shape_.rotated, RowOf(keys, row));
      machine_.kernels.norm(norm, RowOf(latents, row), RowOf(keys, row) + shape_.rotated);
    }
  });
}

}  // namespace weft::cpu
