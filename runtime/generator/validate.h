// Checks a request against the model and the limits. Each error is a FieldError, and names the
// value and the limit. None quotes the user's text.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/generator/request.h"

namespace weft {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxStopTokens = 128;
inline constexpr int kMaxLogitBiases = 300;
inline constexpr int kMaxPriority = 100;  // Either way from 0.
// In the error for a prompt that is too long. A gRPC client has nothing else to know it by.
inline constexpr char kContextWords[] = ", in a context of ";
inline constexpr int kMaxSaltBytes = 1024;
inline constexpr int kMaxConstraintChoices = 2500;
inline constexpr int kMaxConstraintChoiceBytes = 128 << 10;  // Together.

// All but what the inputs hold.
absl::Status ValidateSettings(const GenerateRequest& request, int vocabulary);

// What errors call an input that stands alone: "text", "tokens.ids" or "chat".
std::string FieldOf(const Input& input);

// Likewise "constraint.regex", and so on.
std::string FieldOf(const Constraint& constraint);

// What can be checked before it is tokenized.
absl::Status ValidateInput(const std::string& field, const Input& input, int vocabulary);

absl::Status ValidateTokenIds(const std::string& field, std::span<const int32_t> ids,
                              int vocabulary);

absl::Status ValidateTemplateTime(std::optional<int64_t> template_time);

// An input of `length` tokens must leave room for one more, unless it is only to be scored, and for
// the tokens that are resumed.
absl::Status ValidatePromptLength(const GenerateRequest& request, const std::string& field,
                                  size_t length, int context);

}  // namespace weft
