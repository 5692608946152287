// The quantized types of GGUF files. Each cuts a row of weights into blocks, in which
//
//   weight[k] = scale * scale_factors[k / run] * level(codes[k]) + offset * offset_factors[k / 32]
//
// Both products are exact in f32. A block of 32 weights stores no factors, and they count as 1.
#pragma once

#include <cstdint>

namespace weft {

enum class BlockType { kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ8_0, kQ4_K, kQ5_K, kQ6_K, kIQ4_NL, kIQ4_XS };

struct BlockFormat {
  static constexpr int kLeastWeights = 32;
  static constexpr int kMostWeights = 256;

  const char* name;
  int weights;
  int bytes;
  int bits;
  int zero = 0;  // A code's level is the code less this,
  bool has_offsets = false;
  int run = kLeastWeights;
  bool has_table = false;  // or else its entry in kIq4Levels.
  bool has_factors = weights > kLeastWeights;
};

// In the order of BlockType.
inline constexpr BlockFormat kBlockFormats[] = {
    {.name = "Q4_0", .weights = 32, .bytes = 18, .bits = 4, .zero = 8},
    {.name = "Q4_1", .weights = 32, .bytes = 20, .bits = 4, .has_offsets = true},
    {.name = "Q5_0", .weights = 32, .bytes = 22, .bits = 5, .zero = 16},
    {.name = "Q5_1", .weights = 32, .bytes = 24, .bits = 5, .has_offsets = true},
    {.name = "Q8_0", .weights = 32, .bytes = 34, .bits = 8, .zero = 128},
    {.name = "Q4_K", .weights = 256, .bytes = 144, .bits = 4, .has_offsets = true},
    {.name = "Q5_K", .weights = 256, .bytes = 176, .bits = 5, .has_offsets = true},
    {.name = "Q6_K", .weights = 256, .bytes = 210, .bits = 6, .zero = 32, .run = 16},
    {.name = "IQ4_NL", .weights = 32, .bytes = 18, .bits = 4, .has_table = true},
    {.name = "IQ4_XS", .weights = 256, .bytes = 136, .bits = 4, .has_table = true},
};
inline constexpr int kBlockTypes = sizeof kBlockFormats / sizeof(BlockFormat);

constexpr const BlockFormat& FormatOf(BlockType type) {
  return kBlockFormats[static_cast<int>(type)];
}

inline constexpr int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace weft
