#include "runtime/generator/validate.h"

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/batch.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/checkpoint/generation_defaults.h"

namespace weft {
namespace {

constexpr char kNoInput[] = "no input: set text, tokens or chat";
constexpr int32_t kNoLimit = std::numeric_limits<int32_t>::max();
constexpr int64_t kEndOfYear9999 = 253402300799;
constexpr const char* kReasoningEfforts[] = {"none", "minimal", "low", "medium",
                                             "high", "xhigh",   "max"};

template <typename... Words>
absl::Status Invalid(const std::string& field, const Words&... words) {
  return InvalidField(field, absl::StrCat(words...));
}

// An unset value passes, and NaN does not.
template <typename T>
absl::Status InRange(const std::string& field, std::type_identity_t<std::optional<T>> value, T low,
                     T high) {
  if (!value || (*value >= low && *value <= high)) return absl::OkStatus();
  if (high == static_cast<T>(kNoLimit)) {
    return Invalid(field, "is ", *value, "; it must be at least ", low);
  }
  return Invalid(field, "is ", *value, "; it must be from ", low, " to ", high);
}

absl::Status AtMost(const char* field, size_t count, int limit) {
  if (count <= limit) return absl::OkStatus();
  return Invalid(field, "has ", count, " entries; the limit is ", limit);
}

absl::Status IsUtf8(const std::string& field, std::string_view text) {
  const auto offset = FindInvalidUtf8(text);
  return offset ? Invalid(field, "is not valid UTF-8 at byte ", *offset) : absl::OkStatus();
}

absl::Status ValidateReasoningEffort(const std::string& effort) {
  if (effort.empty() || std::ranges::count(kReasoningEfforts, effort) > 0) return absl::OkStatus();
  return Invalid("chat.reasoning_effort", "must be one of ",
                 absl::StrJoin(kReasoningEfforts, ", "));
}

absl::Status ValidateSampling(const SamplingRequest& sampling, int vocabulary) {
  WEFT_RETURN_IF_ERROR(InRange("sampling.temperature", sampling.temperature, 0.f, 100.f));
  WEFT_RETURN_IF_ERROR(InRange("sampling.top_k", sampling.top_k, 0, kNoLimit));
  WEFT_RETURN_IF_ERROR(InRange("sampling.top_p", sampling.top_p, 0.f, 1.f));
  WEFT_RETURN_IF_ERROR(InRange("sampling.min_p", sampling.min_p, 0.f, 1.f));
  WEFT_RETURN_IF_ERROR(
      InRange("sampling.repetition_penalty", sampling.repetition_penalty, 0.01f, 100.f));
  WEFT_RETURN_IF_ERROR(InRange("sampling.presence_penalty", sampling.presence_penalty, -2.f, 2.f));
  WEFT_RETURN_IF_ERROR(
      InRange("sampling.frequency_penalty", sampling.frequency_penalty, -2.f, 2.f));
  WEFT_RETURN_IF_ERROR(AtMost("sampling.logit_bias", sampling.logit_bias.size(), kMaxLogitBiases));
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (token < 0 || token >= vocabulary) {
      return Invalid("sampling.logit_bias", "has the token id ", token, "; it must be from 0 to ",
                     vocabulary - 1);
    }
    WEFT_RETURN_IF_ERROR(
        InRange(absl::StrCat("sampling.logit_bias[", token, "]"), bias, -100.f, 100.f));
  }
  return absl::OkStatus();
}

absl::Status ValidateStops(const GenerateRequest& request, int vocabulary) {
  WEFT_RETURN_IF_ERROR(AtMost("stop", request.stop.size(), kMaxStopStrings));
  for (size_t index = 0; index < request.stop.size(); ++index) {
    const std::string& stop = request.stop[index];
    const std::string field = absl::StrCat("stop[", index, "]");
    if (stop.empty() || stop.size() > kMaxStopStringBytes) {
      return Invalid(field, "has ", stop.size(), " bytes; it must have from 1 to ",
                     kMaxStopStringBytes);
    }
    WEFT_RETURN_IF_ERROR(IsUtf8(field, stop));
  }
  WEFT_RETURN_IF_ERROR(AtMost("stop_token_ids", request.stop_token_ids.size(), kMaxStopTokens));
  return ValidateTokenIds("stop_token_ids", request.stop_token_ids, vocabulary);
}

// What a schema, an expression or a grammar says is checked when it is compiled.
absl::Status ValidateConstraint(const GenerateRequest& request) {
  const Constraint& constraint = request.constraint;
  if (constraint.kind == Constraint::Kind::kNone) return absl::OkStatus();
  if (!request.stop.empty()) {
    return Invalid("stop", "cannot be set with a constraint, whose answer it would cut short");
  }
  const std::string field = FieldOf(constraint);
  if (constraint.kind != Constraint::Kind::kChoices) return IsUtf8(field, constraint.text);
  if (constraint.choices.empty()) return Invalid(field, "is empty; it must have at least 1 entry");
  WEFT_RETURN_IF_ERROR(AtMost(field.c_str(), constraint.choices.size(), kMaxConstraintChoices));
  size_t bytes = 0;
  for (size_t index = 0; index < constraint.choices.size(); ++index) {
    WEFT_RETURN_IF_ERROR(IsUtf8(absl::StrCat(field, "[", index, "]"), constraint.choices[index]));
    bytes += constraint.choices[index].size();
  }
  if (bytes <= kMaxConstraintChoiceBytes) return absl::OkStatus();
  return Invalid(field, "has ", bytes, " bytes; the limit is ", kMaxConstraintChoiceBytes);
}

absl::Status ValidateResuming(const GenerateRequest& request, int vocabulary) {
  const TokenIds& resumed = request.resume_token_ids;
  if (resumed.empty()) return absl::OkStatus();
  if (request.n.value_or(1) != 1) {
    return Invalid("n", "is ", *request.n, "; it must be 1 with resume_token_ids");
  }
  if (request.inputs.size() > 1) return Invalid("resume_token_ids", "needs a single prompt");
  if (!request.sampling.seed) {
    return Invalid("resume_token_ids", "needs sampling.seed: the seed that the first reply named");
  }
  return ValidateTokenIds("resume_token_ids", resumed, vocabulary);
}

}  // namespace

absl::Status ValidateSettings(const GenerateRequest& request, int vocabulary) {
  if (request.inputs.empty()) return absl::InvalidArgumentError(kNoInput);
  WEFT_RETURN_IF_ERROR(InRange("max_tokens", request.max_tokens, 0, kNoLimit));
  WEFT_RETURN_IF_ERROR(InRange("min_tokens", request.min_tokens, 0, kNoLimit));
  if (request.max_tokens && request.min_tokens > *request.max_tokens) {
    return Invalid("min_tokens", "is ", request.min_tokens, "; it must be at most max_tokens, ",
                   *request.max_tokens);
  }
  WEFT_RETURN_IF_ERROR(InRange("n", request.n, 1, kMaxChoices));
  WEFT_RETURN_IF_ERROR(InRange("top_logprobs", request.top_logprobs, 0, kMaxTopLogprobs));
  if (request.top_logprobs > 0 && !request.logprobs && !request.prompt_logprobs) {
    return Invalid("top_logprobs", "is ", request.top_logprobs,
                   "; it must be 0 unless logprobs or prompt_logprobs is set");
  }
  WEFT_RETURN_IF_ERROR(InRange("priority", request.priority, -kMaxPriority, kMaxPriority));
  if (request.cache_salt.size() > kMaxSaltBytes) {
    return Invalid("cache_salt", "has ", request.cache_salt.size(), " bytes; the limit is ",
                   kMaxSaltBytes);
  }
  WEFT_RETURN_IF_ERROR(ValidateTemplateTime(request.template_time));
  WEFT_RETURN_IF_ERROR(ValidateResuming(request, vocabulary));
  WEFT_RETURN_IF_ERROR(ValidateStops(request, vocabulary));
  WEFT_RETURN_IF_ERROR(ValidateConstraint(request));
  return ValidateSampling(request.sampling, vocabulary);
}

std::string FieldOf(const Input& input) {
  if (std::holds_alternative<std::string>(input)) return "text";
  return std::holds_alternative<Chat>(input) ? "chat" : "tokens.ids";
}

std::string FieldOf(const Constraint& constraint) {
  // In the order of Constraint::Kind.
  constexpr const char* kNames[] = {"",       ".json_schema", ".json_object",
                                    ".regex", ".choices",     ".grammar"};
  return absl::StrCat("constraint", kNames[static_cast<int>(constraint.kind)]);
}

absl::Status ValidateInput(const std::string& field, const Input& input, int vocabulary) {
  if (const auto* text = std::get_if<std::string>(&input)) return IsUtf8(field, *text);
  if (const auto* ids = std::get_if<TokenIds>(&input)) {
    return ValidateTokenIds(field, *ids, vocabulary);
  }
  if (const auto* chat = std::get_if<Chat>(&input)) {
    return ValidateReasoningEffort(chat->reasoning_effort);
  }
  return absl::InvalidArgumentError(kNoInput);
}

absl::Status ValidateTokenIds(const std::string& field, std::span<const int32_t> ids,
                              int vocabulary) {
  for (size_t index = 0; index < ids.size(); ++index) {
    if (ids[index] >= 0 && ids[index] < vocabulary) continue;
    return Invalid(absl::StrCat(field, "[", index, "]"), "is ", ids[index],
                   ", outside the vocabulary; it must be from 0 to ", vocabulary - 1);
  }
  return absl::OkStatus();
}

absl::Status ValidateTemplateTime(std::optional<int64_t> template_time) {
  return InRange("template_time", template_time, int64_t{0}, kEndOfYear9999);
}

absl::Status ValidatePromptLength(const GenerateRequest& request, const std::string& field,
                                  size_t length, int context) {
  if (length == 0) return Invalid(field, "is empty; the prompt must have at least 1 token");
  const int limit = request.max_tokens == 0 ? context : context - 1;
  if (length > limit) {
    return InvalidField(field,
                        absl::StrCat("makes a prompt of ", length, " tokens; the limit is ", limit,
                                     kContextWords, context),
                        Reason::kContextLengthExceeded);
  }
  const int room = context - static_cast<int>(length);
  return AtMost("resume_token_ids", request.resume_token_ids.size(),
                std::min(room, request.max_tokens.value_or(room)));
}

}  // namespace weft
