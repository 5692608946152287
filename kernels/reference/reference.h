// What each operation of kernels/backend.h computes, written to be read: host data, sums in double,
// no tiles and no pages. Every back end is checked against it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace weft::reference {

// Row-major.
struct HostMatrix {
  HostMatrix() = default;
  HostMatrix(int rows, int columns)
      : rows(rows), columns(columns), values(static_cast<size_t>(rows) * columns) {}

  std::span<float> operator[](int row) { return {values.data() + Start(row), Start(1)}; }
  std::span<const float> operator[](int row) const {
    return {values.data() + Start(row), Start(1)};
  }

  int rows = 0;
  int columns = 0;
  std::vector<float> values;

 private:
  size_t Start(int row) const { return static_cast<size_t>(row) * columns; }
};

// The nearest value that `dtype` holds.
float RoundTo(DType dtype, float value);

// [outputs, inputs], with the inputs in their natural order.
HostMatrix Dequantize(const Matrix& matrix);

HostMatrix Embed(const Matrix& table, std::span<const int32_t> tokens);

HostMatrix Norm(const NormWeights& weights, const HostMatrix& in);

// `terms` are those of an adapter that all the rows have.
HostMatrix Linear(const LinearWeights& weights, const HostMatrix& in,
                  std::span<const LowRankTerm> terms = {});

struct ChosenExpert {
  int expert = 0;
  double weight = 0;
};

// By rising index.
std::vector<ChosenExpert> Route(const Routing& routing, std::span<const float> logits);

HostMatrix Experts(const ExpertWeights& weights, const HostMatrix& logits, const HostMatrix& in);

// What an operation leaves in an output that held `old`.
float Combined(Combine combine, float old, float result);

// Turns one head in place.
void Rotate(const RotaryTable& table, int position, std::span<float> head);

struct AttentionExtras {
  bool int8_cache = false;
  // On the host, in place of those in AttentionOptions.
  const NormWeights* query_norm = nullptr;
  const NormWeights* key_norm = nullptr;
  const NormWeights* value_norm = nullptr;
  std::span<const float> sinks;
};

// One whole sequence: row i of `qkv` is position i. Keys and values are rounded to `cache_dtype`.
// Gives the rows from `first_row` on.
HostMatrix Attention(const AttentionShape& shape, const AttentionOptions& options,
                     const RotaryTable& rotary, DType cache_dtype, HostMatrix qkv,
                     int first_row = 0, const AttentionExtras& extras = {});

// One whole sequence, from a state of zeros.
HostMatrix DeltaRule(const DeltaWeights& weights, const HostMatrix& qkvz, const HostMatrix& gates);

// One whole sequence, with every head's keys and values written out. The normed latent and the
// key's rotated channels are rounded to `cache_dtype`.
HostMatrix LatentAttention(const LatentWeights& weights, const RotaryTable& rotary,
                           DType cache_dtype, HostMatrix queries, HostMatrix latents);

// The tokens that a slot's penalties count.
struct History {
  std::vector<int32_t> prompt;
  std::vector<int32_t> output;
};

// Each token's weight after step 5 of the rule in kernels/batch.h; 0 for one that cannot win.
// `biases` and `mask` are the row's own, and an empty mask allows every token.
std::vector<uint64_t> SamplingWeights(std::span<const float> logits, const Sampling& sampling,
                                      std::span<const LogitBias> biases, const History& history,
                                      std::span<const uint32_t> mask = {});

// `biases` and `masks` are all of the batch's.
SampleResult Sample(std::span<const float> logits, const SampleRow& row,
                    std::span<const LogitBias> biases, const History& history,
                    std::span<const uint32_t> masks = {});

}  // namespace weft::reference
