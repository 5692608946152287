// Checks a request against the model and the limits. Each error is INVALID_ARGUMENT, and names the
// field, the value and the limit. None quotes the user's text.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/generator/request.h"

namespace weft {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxStopStrings = 64;
inline constexpr int kMaxStopStringBytes = 1024;
inline constexpr int kMaxStopTokens = 128;
inline constexpr int kMaxLogitBiases = 300;
inline constexpr int kMaxPriority = 100;  // Either way from 0.
inline constexpr int kMaxSaltBytes = 1024;

// All but the input.
absl::Status ValidateSettings(const GenerateRequest& request, int vocabulary);

absl::Status ValidateTokenIds(std::string_view field, std::span<const int32_t> ids, int vocabulary);

absl::Status ValidateTemplateTime(std::optional<int64_t> template_time);

// The prompt must leave room for a token, unless it is only to be scored, and for the tokens that
// are resumed.
absl::Status ValidatePromptLength(const GenerateRequest& request, size_t length, int context);

}  // namespace weft
