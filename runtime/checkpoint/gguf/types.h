// The types of a GGUF file's tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/blocks.h"

namespace weft::gguf {

inline constexpr std::string_view kMxFp4 = "MXFP4";

struct TensorType {
  std::string name;
  // Of a block. Both are 0 if Weft does not read the type.
  int weights = 0;
  int bytes = 0;
};

TensorType TypeWithId(uint32_t id);

std::optional<BlockType> BlockTypeNamed(std::string_view name);

inline bool IsQuantized(std::string_view type) { return type == kMxFp4 || BlockTypeNamed(type); }

}  // namespace weft::gguf
