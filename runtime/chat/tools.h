#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/chat/chat.h"

namespace weft {

inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolNameBytes = 256;
// Mistral's templates take no other length.
inline constexpr size_t kCallIdLength = 9;

// No syntax for calls uses any of these to end a name.
bool IsToolNameCharacter(char32_t character);

// Checks the names of the tools, and the choice among them.
absl::Status ValidateTools(const Chat& chat);

// Letters and digits that depend only on `bytes` and `seed`.
std::string MakeCallId(std::string_view bytes, uint64_t seed);

}  // namespace weft
