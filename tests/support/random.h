// Seeded inputs and weights, the same with every standard library.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/reference/reference.h"
#include "kernels/weights.h"

namespace weft {

struct QuantizedSpec {
  int inputs = 0;
  int outputs = 0;
  int bits = 4;
  int group_size = 128;
  bool symmetric = true;  // Every zero point is 2^(bits - 1).
  // Gives an input order: shuffled, with zero inputs up to a multiple of kRowMultiple.
  bool shuffled = false;
};

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits();
  int Below(int limit) { return static_cast<int>(Bits() % limit); }
  float Uniform(float low, float high);
  std::vector<float> Floats(int count, float low, float high);
  std::vector<int32_t> Permutation(int count);

  // Uniform in [-limit, limit], and exact in `dtype`.
  reference::HostMatrix Values(int rows, int columns, DType dtype = DType::kF32, float limit = 1);

  // These keep outputs about as large as inputs. Scales are exact in f16, as a checkpoint's are.
  DenseMatrix Dense(int inputs, int outputs, DType dtype);
  QuantizedMatrix Quantized(const QuantizedSpec& spec);
  // Only FP8 heeds `group_size`, and its scales use all of a float's bits.
  MinifloatMatrix Minifloats(int inputs, int outputs, Minifloat format, int group_size = 128);
  BlockMatrix Blocks(int inputs, int outputs, BlockType type);

 private:
  uint64_t state_;
};

// The usual table, with frequencies 10000^(-i / pairs).
RotaryTable MakeRotaryTable(RotaryStyle style, int pairs, int positions);

}  // namespace weft
