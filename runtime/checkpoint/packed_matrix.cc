#include "runtime/checkpoint/packed_matrix.h"

#include <algorithm>
#include <utility>

#include "runtime/base/status.h"
#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {
namespace {

constexpr int kRowMultiple = QuantizedMatrix::kRowMultiple;

std::vector<int> CountMembers(std::span<const uint32_t> group_of_input, size_t groups) {
  std::vector<int> members(groups);
  for (const uint32_t group : group_of_input) ++members[group];
  return members;
}

// Sets group_size and input_order, the latter even if it changes nothing.
void SortInputs(std::span<const uint32_t> group_of_input, size_t groups, QuantizedMatrix& matrix) {
  std::vector<int> members = CountMembers(group_of_input, groups);
  matrix.group_size = RoundUp(std::ranges::max(members), kRowMultiple);
  matrix.input_order.assign(
      (groups - 1) * matrix.group_size + RoundUp(members.back(), kRowMultiple),
      QuantizedMatrix::kZeroInput);
  std::ranges::fill(members, 0);
  for (int input = 0; input < matrix.inputs; ++input) {
    const size_t group = group_of_input[input];
    matrix.input_order[group * matrix.group_size + members[group]++] = input;
  }
}

bool IsIdentity(std::span<const int32_t> order) {
  for (size_t row = 0; row < order.size(); ++row) {
    if (order[row] != static_cast<int32_t>(row)) return false;
  }
  return true;
}

// Adds one input's codes to a row of words, `place` bits up.
void AddCodes(const PackedMatrix& packed, size_t input, int place, std::span<uint32_t> to) {
  const size_t first_bit = input * packed.bits;
  const uint32_t* from = &packed.codes[first_bit / 32 * to.size()];
  const int shift = static_cast<int>(first_bit % 32);
  const uint32_t mask = (1u << packed.bits) - 1;
  for (size_t n = 0; n < to.size(); ++n) to[n] += (from[n] >> shift & mask) << place;
  if (shift + packed.bits <= 32) return;
  from += to.size();  // A 3-bit code can go on in the next word.
  for (size_t n = 0; n < to.size(); ++n) to[n] += (from[n] << (32 - shift) & mask) << place;
}

}  // namespace

bool AreEvenGroups(std::span<const uint32_t> group_of_input, int groups) {
  if (std::ranges::max(group_of_input) >= static_cast<uint32_t>(groups)) return false;
  const size_t largest = std::ranges::max(CountMembers(group_of_input, groups));
  return (groups - 1) * largest < group_of_input.size();
}

absl::StatusOr<QuantizedMatrix> Arrange(PackedMatrix packed, int threads) {
  const size_t outputs = packed.outputs;
  QuantizedMatrix matrix{.inputs = static_cast<int>(packed.group_of_input.size()),
                         .outputs = packed.outputs,
                         .bits = std::max(packed.bits, 4),
                         .zeros = std::move(packed.zeros),
                         .scales = std::move(packed.scales)};
  SortInputs(packed.group_of_input, matrix.scales.size() / outputs, matrix);
  const bool in_order = IsIdentity(matrix.input_order);
  if (in_order && matrix.bits == packed.bits) {
    matrix.codes = std::move(packed.codes);
  } else {
    // Widened codes and zeros move up together, so that a symmetric matrix stays symmetric.
    const uint32_t lift = (1u << (matrix.bits - 1)) - (1u << (packed.bits - 1));
    for (uint8_t& zero : matrix.zeros) zero += lift;
    const size_t per_word = 32 / matrix.bits;
    const size_t word_rows = matrix.input_order.size() / per_word;
    matrix.codes = ReservedOnHugePages<uint32_t>(word_rows * outputs);
    matrix.codes.assign(word_rows * outputs, lift * 0x11111111u);
    WEFT_RETURN_IF_ERROR(ForEachPiece(threads, word_rows, 16, [&](size_t first, size_t count) {
      for (size_t row = first * per_word; row < (first + count) * per_word; ++row) {
        if (matrix.input_order[row] == QuantizedMatrix::kZeroInput) continue;
        AddCodes(packed, matrix.input_order[row], static_cast<int>(row % per_word) * matrix.bits,
                 std::span(matrix.codes).subspan(row / per_word * outputs, outputs));
      }
      return absl::OkStatus();
    }));
  }
  if (in_order) matrix.input_order.clear();
  return matrix;
}

}  // namespace weft
