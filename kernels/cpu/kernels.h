// The single-threaded kernels that each instruction set supplies, and the layouts that they share.
// Plain data only: simd/vector.h says why.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/backend.h"

namespace weft::cpu {

inline constexpr int kMostLanes = 16;
inline constexpr int kBlockInputs = QuantizedMatrix::kRowMultiple;
// Memory delivers more to a thread that reads this many places at once than to one that reads one.
inline constexpr int kMostStreams = 4;
// A piece of attention is this many keys, from a multiple of it on.
inline constexpr int kPieceKeys = 128;
inline constexpr int kPiecePages = kPieceKeys / kPageTokens;

// The kernels read an FP8 number as this fraction of its value. The factor that follows it makes
// up.
inline constexpr float kFp8Fraction = 0x1p-8f;

enum class Encoding { kFloats, kFp8, kIntegers, kMxFp4, kNvFp4, kBlocks };

// The kernels' codes are unsigned, and their sums count each code less a centre (simd/dots.h).
inline constexpr int kByteCentre = 128;
inline constexpr int kFp4Centre = 12;
// In the order of BlockType.
inline constexpr int kBlockCentres[] = {8, 0, 16, 16, 128, 0, 16, 32, 128, 128};

// Weights, as panels that are two vectors wide, and are each read from start to end. A panel is a
// run of groups of inputs. *Paired* bytes are [columns / 2][2]: column c lies beside column
// c + columns / 2.
//
// Floats have one group, which is [depth][columns] of `dtype`.
//
// An FP8 group is each column's scale as f32, and then paired codes for each input.
//
// A group of integers is each column's scale as `dtype`, likewise each zero point unless all are
// 2^(bits - 1), and then a step for every 4 of its inputs. With 8 bits, a step is
// [columns][4 inputs] bytes. code_parts.h says how steps of fewer bits are packed.
//
// An FP4 group is paired scales, which are exponents or FP8 numbers, and then steps of 4 bits.
//
// A group of blocks is one block of each column. It has the scales and any offsets as f16, any
// factors of the scales and then of the offsets as [factors][columns] of int8, and then steps.
struct Panels {
  const std::byte* data;
  size_t panel_bytes;
  Encoding encoding;
  int columns;
  int depth;   // Inputs; stored rows for integers.
  int blocks;  // The InputBlocks that a row of inputs becomes; 0 if it stays in f32.
  int bits;    // 0 for floats.
  DType dtype;
  int group_size;
  bool has_zeros;
  BlockType block_type;
  int centre;
  int run_inputs;  // Those of an InputBlock that share a scale of the weights.
};

// 32 inputs of one row as int8, or NVFP4's group of 16 and then zeros. A tile of up to
// Kernels::tile_rows rows is [blocks][rows].
struct InputBlock {
  int8_t values[kBlockInputs];
  float scale;
  float sum;  // Of the inputs as rounded. For integers, those of its group before it count too.
  uint32_t starts[4];  // What each of its sums of products starts from, in every lane.
};

// Some rows of a linear layer. If it is gated, half of a panel is gate columns, and half is up.
struct LinearTask {
  Panels weights;
  const int32_t* input_order;  // May be null.
  const float* output_scales;  // [panels][columns], or null.
  const float* bias;           // Likewise.
  // If not null, what each row adds to the matrix's outputs, or null. A tile may read past them.
  const float* const* addends;
  Activation activation;
  bool gated;
  float cap;
  float gain;
  Combine combine;
  int rows;
  int outputs;
  const float* in;
  int64_t in_stride;
  const int32_t* in_rows;  // If not null, the row of `in` that each row reads.
  InputBlock* blocks;      // The rows' inputs, tile after tile.
  float* out;
  int64_t out_stride;
  // With its panel, multiply() takes `streams - 1` more, `stream_panels` apart. There are several
  // only for one row, or for one tile of rows in blocks.
  int streams;
  int stream_panels;
  std::byte* unpacked;  // The thread's own room for kUnpackedPanels times a panel's bytes.
};

inline constexpr int kUnpackedPanels = 3;

// Some rows times some panels of one of an adapter's matrices (simd/low_rank.h).
struct LowRankTask {
  Panels weights;
  int outputs;  // Of all the panels.
  int first_panel;
  int end_panel;
  float scale;
  const int32_t* rows;  // Of `in` and `out` alike.
  int row_count;
  const float* in;
  int64_t in_stride;
  float* out;
  int64_t out_stride;
};

struct NormTask {
  NormKind kind;
  float epsilon;
  int columns;
  const float* scale;
  const float* bias;  // May be null.
  bool adds;          // To the output, rather than replacing it.
};

enum class CacheFormat { kF16, kBF16, kInt8 };

// One head's part of a page is its keys, [head_size][16 tokens], then its values, [16][head_size].
// With int8, the codes of each are followed by their f16 scales, [blocks of channels][16 tokens].
//
// A page of latents is just [16 tokens][size]. A token's row is its key: the rotated channels, and
// then the latent, which is also its value.
struct HeadLayout {
  CacheFormat format;
  int size;
  int value_size;        // Less than `size` only for latents.
  size_t values_offset;  // In bytes, to the first token's value.
  bool is_latent;
};

struct AppendTask {
  int query_heads;
  int kv_heads;  // 0 if the row holds only queries.
  HeadLayout head;
  RotaryStyle style;
  int pairs;
  const float* cos;  // At the token's position.
  const float* sin;
  float scale;
  std::byte* page;  // The first head's.
  size_t head_stride;
  int slot;  // In the page.
};

// One query head of one token, and the keys [first_key, end_key) that it sees.
struct Query {
  const float* values;
  int first_key;
  int end_key;
};

// A partial result of attention is kPartialHeader floats, of which the first two are the largest
// score and the sum of the weights, and then the weighted sum of the values, padded to two vectors.
inline constexpr int kPartialHeader = kMostLanes;

// Queries that use a piece while it is in the L1 cache.
inline constexpr int kMostPieceQueries = 48;

struct PieceTask {
  const Query* queries;  // Of one key head, by rising position.
  int query_count;
  HeadLayout head;
  float softcap;  // As in AttentionOptions.
  int first_key;
  const std::byte* pages[kPiecePages];
  const std::byte* keys[kPiecePages];        // The same, or transposed copies of latents.
  const std::byte* next_pages[kPiecePages];  // Only prefetched.
  float* partials;                           // One for each query.
  int partial_floats;
};

// One head's channels of consecutive rows, which become their convolution after SiLU.
struct ConvolutionTask {
  const float* taps;  // [kTaps][channels]
  float* history;     // [kTaps - 1][channels]: the inputs before the rows, and then their last.
  int channels;
  float length;  // If not 0, each row is then scaled to this length.
  int rows;
  float* values;
  int64_t stride;
};

// Takes one cell of a DeltaNet state through consecutive rows.
struct RecurrenceTask {
  const float* from;
  float* to;               // May be `from`.
  const float* next_cell;  // Only prefetched.
  int key_size;
  int rows;
  const float* queries;
  const float* keys;
  float* values;  // The cell's columns of them, which become those of S'q.
  int64_t stride;
  const float* b;
  const float* a;
  int64_t gate_stride;
  float decay_rate;
  float step_bias;
};

struct Kernels {
  const char* name;
  int lanes;
  int tile_rows;

  // Fills task.blocks from task.in.
  void (*quantize)(const LinearTask& task);
  void (*multiply)(const LinearTask& task, int panel);
  void (*multiply_low_rank)(const LowRankTask& task);

  void (*norm)(const NormTask& task, const float* in, float* out);

  // The scores of one row of router logits. A NaN stays one.
  void (*score)(Routing::Score kind, const float* logits, int count, float* scores);
  // sums += weight * values
  void (*add_weighted)(float weight, const float* values, int count, float* sums);

  // Rotates one row of qkv, scales its queries for attend(), and stores its keys and values.
  void (*append)(const AppendTask& task, float* qkv);
  // Copies a page of latents into the layout of keys.
  void (*transpose)(const std::byte* page, int size, std::byte* keys);
  void (*attend)(const PieceTask& task);
  // Folds `count` partials into the running ones, which cover the pieces to their left.
  void (*fold)(const float* partials, float* running, int count, int partial_floats);
  void (*finish)(const float* running, int head_size, float* out);

  void (*convolve)(const ConvolutionTask& task);
  void (*recur)(const RecurrenceTask& task);
  // out = norm(in) * silu(gates), for a whole number of vectors.
  void (*gated_norm)(const NormTask& task, const float* in, const float* gates, float* out);

  bool (*are_finite)(const float* values, int count);
  // Copies with -infinity for NaN, and gives the largest. `to` may be `from`.
  float (*clean_logits)(const float* from, int count, float* to);
  float (*largest)(const float* values, int count);
  // The place of values[index], from 1 for the largest. Equal values go by rising index.
  int (*rank)(const float* values, int count, int index);
  // weights[i] = floor(full_weight * exp((logits[i] - largest) / temperature)). Gives their sum.
  double (*weigh)(const float* logits, int count, float largest, float temperature,
                  float full_weight, float* weights);
  // Lists the indices of the values that are at least `floor`, and gives their number.
  int (*select)(const float* values, int count, float floor, int32_t* indices);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;

}  // namespace weft::cpu
