#include "kernels/cuda/matmul/packed_linear.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <thread>
#include <variant>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/matmul/block_columns.h"
#include "kernels/cuda/matmul/block_layout.h"
#include "kernels/cuda/matmul/columns.h"

namespace weft::cuda {
namespace {

// At batch 1 a warp takes one piece of one strip, and about this many keep a large chip's memory
// busy. Shorter pieces than the least cost more to fold than they save.
constexpr int kWantedWarps = 1024;
constexpr int kMostPieces = 8;
constexpr int kLeastPieceUnits = 8;

// A matrix of zeros is taken to have a scale of this size.
constexpr float kLeastScale = 0x1p-64f;

constexpr size_t kStagingWords = size_t{8} << 20;
constexpr size_t kLeastWordsPerThread = size_t{1} << 18;
constexpr size_t kMostThreads = 8;

// Fills device memory with `strips` runs of `strip_words`, a few at a time, so that the host never
// holds a second copy of a large matrix.
template <typename FillStrip>
Memory UploadStrips(Context& context, int strips, size_t strip_words, const FillStrip& fill) {
  Memory memory = Memory::OnDevice(context, strips * strip_words * sizeof(uint32_t), "weights");
  const size_t batch = std::clamp<size_t>(kStagingWords / strip_words, 1, strips);
  const size_t threads =
      std::clamp<size_t>(batch * strip_words / kLeastWordsPerThread, 1,
                         std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads));
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would write every page once more.
  const auto staging = std::make_unique_for_overwrite<uint32_t[]>(batch * strip_words);
  for (size_t first = 0; first < strips && context.ok(); first += batch) {
    const size_t count = std::min(batch, strips - first);
    const auto fill_share = [&](size_t thread) {
      for (size_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) {
        fill(static_cast<int>(first + i), &staging[i * strip_words]);
      }
    };
    {
      std::vector<std::jthread> others;
      for (size_t thread = 1; thread < threads; ++thread) others.emplace_back(fill_share, thread);
      fill_share(0);
    }
    context.CopyToDevice(memory.as<uint32_t>() + first * strip_words, staging.get(),
                         count * strip_words * sizeof(uint32_t));
  }
  return memory;
}

// Exchanges the bits under `mask` with those `distance` above them.
constexpr uint32_t SwapBits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t difference = (word ^ (word >> distance)) & mask;
  return word ^ difference ^ (difference << distance);
}

// From consecutive places to the order of ShiftInWord.
template <int kBits>
constexpr uint32_t SeparateEvenAndOdd(uint32_t word) {
  if (kBits == kDenseBits) return word;
  return SwapBits(kBits == 4 ? SwapBits(word, 0x00F000F0, 4) : word, 0x0000FF00, 8);
}
static_assert(SeparateEvenAndOdd<4>(0x76543210) == 0x75316420);
static_assert(SeparateEvenAndOdd<8>(0x03020100) == 0x03010200);

// A word of a unit's column as the device holds it, from the column's rows in their own order.
template <int kBits>
constexpr uint32_t PackedWord(const std::array<uint32_t, kBits>& rows, int word) {
  constexpr int kWordRows = 32 / kBits;
  constexpr uint32_t kPairMask = ~uint32_t{0} >> (32 - 2 * kBits);
  uint32_t places = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kWordRows; i += 2) {
    const int row = PlaceOfRow(word * kWordRows + i);
    places |= (rows[row / kWordRows] >> row % kWordRows * kBits & kPairMask) << i * kBits;
  }
  return SeparateEvenAndOdd<kBits>(places);
}

template <typename Form>
const Form& FormOf(const LinearWeights& weights) {
  const Form* form = std::get_if<Form>(&weights.matrix);
  WEFT_CHECK(form != nullptr);
  return *form;
}

// Whether `matrix` has all its numbers, and can lie beside `first`.
bool IsLike(const DenseMatrix& matrix, const DenseMatrix& /*first*/) {
  return matrix.values.size() == SizeOf(matrix.dtype) * matrix.inputs * matrix.outputs;
}

bool IsLike(const QuantizedMatrix& matrix, const QuantizedMatrix& first) {
  const size_t outputs = matrix.outputs;
  return matrix.bits == first.bits && matrix.group_size == first.group_size &&
         matrix.stored_rows() == first.stored_rows() &&
         matrix.codes.size() == outputs * matrix.stored_rows() * matrix.bits / 32 &&
         matrix.scales.size() == outputs * matrix.groups() &&
         matrix.zeros.size() == matrix.scales.size();
}

bool IsLike(const MinifloatMatrix& matrix, const MinifloatMatrix& first) {
  const size_t outputs = matrix.outputs;
  return matrix.format == first.format && matrix.group_size == first.group_size &&
         matrix.codes.size() == outputs * matrix.inputs * matrix.bits() / 8 &&
         matrix.scales.size() == outputs * matrix.groups() &&
         (matrix.output_scales.empty() ||
          (matrix.bits() == 4 && matrix.output_scales.size() == outputs));
}

bool IsLike(const BlockMatrix& matrix, const BlockMatrix& first) {
  return matrix.type == first.type && matrix.inputs % FormatOf(matrix.type).weights == 0 &&
         matrix.blocks.size() == matrix.row_bytes() * matrix.outputs;
}

std::span<const int32_t> InputOrderOf(const LinearWeights& weights) {
  const auto* matrix = std::get_if<QuantizedMatrix>(&weights.matrix);
  return matrix != nullptr ? matrix->input_order : std::span<const int32_t>();
}

}  // namespace

PackedLinear::PackedLinear(Context& context, Stack experts, int chosen, DType dtype)
    : dtype_(dtype),
      activation_(experts.front().activation),
      cap_(experts.front().cap),
      gain_(experts.front().gain),
      site_(experts.front().site),
      matrix_{.experts = static_cast<int>(experts.size()), .chosen = chosen} {
  WEFT_CHECK(dtype != DType::kF32);
  const size_t biases = experts.front().bias.size();
  const auto pack = [&]<typename Form>(const Form& first) {
    WEFT_CHECK(biases == 0 || biases == static_cast<size_t>(first.outputs));
    for (const LinearWeights& expert : experts) {
      const Form& matrix = FormOf<Form>(expert);
      WEFT_CHECK(matrix.inputs == first.inputs && matrix.outputs == first.outputs);
      WEFT_CHECK(IsLike(matrix, first) && expert.bias.size() == biases);
      WEFT_CHECK(expert.activation == activation_ && expert.cap == cap_ && expert.gain == gain_);
    }
    Pack(context, experts, first);
  };
  std::visit(pack, experts.front().matrix);
  PackInputOrders(context, experts);
  if (biases > 0) {
    bias_ =
        PackFloats(context, [&](int expert, int output) { return experts[expert].bias[output]; });
  }
  matrix_.words = words_.as<uint32_t>();
  matrix_.scales = scales_.as<uint32_t>();
  matrix_.column_factors = column_factors_.as<float>();
}

size_t PackedLinear::bytes() const {
  return words_.bytes() + scales_.bytes() + column_factors_.bytes() + bias_.bytes() +
         input_order_.bytes();
}

int PackedLinear::SourceOf(int strip, int column) const {
  const int width = IsGated(activation_) ? kStripColumns / 2 : kStripColumns;
  const int output = strip % matrix_.strips * width + column % width;
  return output < outputs_ ? column / width * outputs_ + output : kNone;
}

void PackedLinear::SetShape(int inputs, int matrix_outputs, int rows, Coding coding) {
  const int columns_per_output = IsGated(activation_) ? 2 : 1;
  WEFT_CHECK(inputs > 0 && matrix_outputs > 0 && matrix_outputs % columns_per_output == 0);
  inputs_ = inputs;
  outputs_ = matrix_outputs / columns_per_output;
  matrix_.coding = coding;
  matrix_.strips = CeilDiv(matrix_outputs, kStripColumns);
  matrix_.units = RoundUp(CeilDiv(rows, kUnitRows), kUnitMultiple);
  const int pieces = std::clamp(kWantedWarps / (matrix_.strips * matrix_.chosen), 1, kMostPieces);
  matrix_.piece_units =
      std::max(kLeastPieceUnits, RoundUp(CeilDiv(matrix_.units, pieces), kUnitMultiple));
}

void PackedLinear::SetGroups(int group_rows) {
  WEFT_CHECK(group_rows > 0 && group_rows % kUnitRows == 0);
  matrix_.group_units = std::min(group_rows / kUnitRows, matrix_.units);
  matrix_.groups = CeilDiv(matrix_.units, matrix_.group_units);
}

template <typename ColumnOf>
void PackedLinear::PackColumns(Context& context, const ColumnOf& column_of) {
  using Column = decltype(column_of(0, 0));
  constexpr int kBits = Column::kBits;
  constexpr int kColumnWords = kUnitRows * kBits / 32;
  const auto columns_of = [&](int strip) {
    std::array<std::optional<Column>, kStripColumns> columns;
    for (int column = 0; column < kStripColumns; ++column) {
      const int output = SourceOf(strip, column);
      if (output != kNone) columns[column].emplace(column_of(strip / matrix_.strips, output));
    }
    return columns;
  };

  const auto fill_words = [&](int strip, uint32_t* out) {
    const auto columns = columns_of(strip);
    for (int unit = 0; unit < matrix_.units; ++unit, out += UnitWords(kBits)) {
      for (int column = 0; column < kStripColumns; ++column) {
        const std::optional<Column>& source = columns[column];
        std::array<uint32_t, kColumnWords> rows;
#pragma GCC unroll 16
        for (int word = 0; word < kColumnWords; ++word) {
          rows[word] = source ? source->Rows(unit * kColumnWords + word) : 0;
        }
        uint32_t* column_out = out + WordInUnit(kBits, column, 0);
#pragma GCC unroll 16
        for (int word = 0; word < kColumnWords; ++word) {
          column_out[WordInUnit(kBits, 0, word)] = PackedWord<kBits>(rows, word);
        }
      }
    }
  };
  words_ =
      UploadStrips(context, all_strips(), size_t{UnitWords(kBits)} * matrix_.units, fill_words);

  if constexpr (kBits != kDenseBits) {
    const auto fill_scales = [&](int strip, uint32_t* out) {
      const auto columns = columns_of(strip);
      for (int group = 0; group < matrix_.groups; ++group, out += kStripColumns) {
        for (int column = 0; column < kStripColumns; ++column) {
          const std::optional<Column>& source = columns[column];
          out[WordInGroup(column)] = source ? source->Group(group) : 0;
        }
      }
    };
    scales_ =
        UploadStrips(context, all_strips(), size_t{kStripColumns} * matrix_.groups, fill_scales);
  }
}

template <typename ValueOf>
Memory PackedLinear::PackFloats(Context& context, const ValueOf& value_of) const {
  std::vector<float> packed(size_t{kStripColumns} * all_strips());
  for (int i = 0; i < std::ssize(packed); ++i) {
    const int strip = i / kStripColumns;
    const int output = SourceOf(strip, i % kStripColumns);
    if (output != kNone) packed[i] = value_of(strip / matrix_.strips, output);
  }
  return Memory::CopyOf(context, packed, "weights");
}

template <typename Form, template <int> typename Column>
void PackedLinear::PackIntegers(Context& context, Stack experts, float largest) {
  // It brings the largest scale into [2^14, 2^15), so that small ones keep their precision in f16.
  const float boost = std::ldexp(1.0f, 14 - std::ilogb(largest));
  matrix_.factor = 1 / (boost * CodeStep(dtype_));
  const auto pack = [&]<int kBits>() {
    PackColumns(context, [&](int expert, int output) {
      return Column<kBits>(FormOf<Form>(experts[expert]), output, dtype_, boost);
    });
  };
  matrix_.bits() == 4 ? pack.template operator()<4>() : pack.template operator()<8>();
}

void PackedLinear::Pack(Context& context, Stack experts, const DenseMatrix& first) {
  SetShape(first.inputs, first.outputs, first.inputs, Coding::kDense);
  PackColumns(context, [&](int expert, int output) {
    return DenseColumn(FormOf<DenseMatrix>(experts[expert]), output, dtype_);
  });
}

void PackedLinear::Pack(Context& context, Stack experts, const QuantizedMatrix& first) {
  WEFT_CHECK((first.bits == 4 || first.bits == 8) && first.stored_rows() % kUnitRows == 0);
  SetShape(first.inputs, first.outputs, first.stored_rows(),
           first.bits == 4 ? Coding::kInt4 : Coding::kInt8);
  SetGroups(first.group_size);
  float largest = kLeastScale;
  for (const LinearWeights& expert : experts) {
    largest = LargestFinite(FormOf<QuantizedMatrix>(expert).scales, largest);
  }
  PackIntegers<QuantizedMatrix, IntegerColumn>(context, experts, largest);
}

void PackedLinear::Pack(Context& context, Stack experts, const BlockMatrix& first) {
  SetShape(first.inputs, first.outputs, first.inputs, CodingOf(first.type));
  if (!IsInBlocks(matrix_.coding)) {
    SetGroups(kUnitRows);
    float largest = kLeastScale;
    for (const LinearWeights& expert : experts) {
      largest = LargestScale(FormOf<BlockMatrix>(expert), largest);
    }
    return PackIntegers<BlockMatrix, IntegerBlockColumn>(context, experts, largest);
  }
  matrix_.has_factors = FormatOf(first.type).has_factors;
  matrix_.zero = FormatOf(first.type).zero;
  const size_t strip_words = static_cast<size_t>(matrix_.units / 2) * PairWords(matrix_.coding);
  words_ = UploadStrips(context, all_strips(), strip_words, [&](int strip, uint32_t* out) {
    std::fill_n(out, strip_words, 0);
    const auto& matrix = FormOf<BlockMatrix>(experts[strip / matrix_.strips]);
    for (int column = 0; column < kStripColumns; ++column) {
      const int output = SourceOf(strip, column);
      if (output != kNone) BlockColumn(matrix, output).PackInto(column, out);
    }
  });
}

void PackedLinear::Pack(Context& context, Stack experts, const MinifloatMatrix& first) {
  const auto form = [&](int expert) -> auto& { return FormOf<MinifloatMatrix>(experts[expert]); };
  const bool is_fp8 = first.format == Minifloat::kFp8;
  SetShape(first.inputs, first.outputs, first.inputs, is_fp8 ? Coding::kFp8 : Coding::kFp4);
  if (is_fp8) {
    SetGroups(first.groups() == 1 ? matrix_.units * kUnitRows : first.group_size);
    PackColumns(context,
                [&](int expert, int output) { return MinifloatColumn<8>(form(expert), output); });
    return;
  }
  WEFT_CHECK(first.group_size == (first.format == Minifloat::kMxFp4 ? 32 : 16));
  SetGroups(kFp4GroupScales * first.group_size);
  const auto column_of = [&](int expert, int output) {
    return MinifloatColumn<4>(form(expert), output);
  };
  PackColumns(context, column_of);
  column_factors_ = PackFloats(context, [&](int expert, int output) {
    const std::vector<float>& scales = form(expert).output_scales;
    return column_of(expert, output).Factor() * (scales.empty() ? 1 : scales[output]);
  });
}

// The kernel reads whole vectors of inputs, so a ragged last one is filled up through an order too.
void PackedLinear::PackInputOrders(Context& context, Stack experts) {
  ordered_rows_ = inputs_ % kVectorInputs != 0 ? RoundUp(inputs_, kVectorInputs) : 0;
  for (const LinearWeights& expert : experts) {
    ordered_rows_ = std::max(ordered_rows_, static_cast<int>(InputOrderOf(expert).size()));
  }
  if (ordered_rows_ == 0) return;
  std::vector<int32_t> orders(experts.size() * ordered_rows_, QuantizedMatrix::kZeroInput);
  auto order = orders.begin();
  for (const LinearWeights& expert : experts) {
    if (InputOrderOf(expert).empty()) std::iota(order, order + inputs_, 0);
    std::ranges::copy(InputOrderOf(expert), order);
    order += ordered_rows_;
  }
  input_order_ = Memory::CopyOf(context, orders, "a layer's input order");
}

}  // namespace weft::cuda
