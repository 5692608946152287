// What the formats with integer codes share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/formats/formats.h"
#include "runtime/checkpoint/packed_matrix.h"

namespace weft::formats {

inline const TensorTypes kWords = {"I32"};

inline int64_t WordsFor(int64_t values, int bits) { return CeilDiv<int64_t>(values * bits, 32); }

// The width at which `values` fill `words`. If none does, a shape check will refuse `otherwise`.
int WidthOf(int values, int64_t words, std::initializer_list<int> widths, int otherwise);

int CountGroups(const Module& module, std::string_view scales, size_t axis, int inputs);

// Call it once the tensors are found.
void FindGroupSize(const Module& module, StoredLinear& layer);

// From [groups, words], where a row is one stream of bits, to [groups, outputs].
std::vector<uint8_t> UnpackZeros(const std::vector<uint32_t>& words, const StoredLinear& layer);

// All but the codes and the zero points. The scales are as the file has them.
absl::StatusOr<PackedMatrix> ReadGroupsAndScales(const StoredLinear& layer,
                                                 const QuantizationConfig& config,
                                                 TensorReader& reader);

}  // namespace weft::formats
