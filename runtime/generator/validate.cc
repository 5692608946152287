#include "runtime/generator/validate.h"

#include <limits>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "kernels/batch.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"

namespace weft {
namespace {

constexpr int32_t kNoLimit = std::numeric_limits<int32_t>::max();
constexpr int64_t kEndOfYear9999 = 253402300799;

template <typename... Words>
absl::Status Invalid(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// An unset value passes, and NaN does not.
template <typename T>
absl::Status InRange(const std::string& field, std::type_identity_t<std::optional<T>> value, T low,
                     T high) {
  if (!value || (*value >= low && *value <= high)) return absl::OkStatus();
  if (high == static_cast<T>(kNoLimit)) {
    return Invalid(field, " is ", *value, "; it must be at least ", low);
  }
  return Invalid(field, " is ", *value, "; it must be from ", low, " to ", high);
}

absl::Status AtMost(const char* field, size_t count, int limit) {
  if (count <= limit) return absl::OkStatus();
  return Invalid(field, " has ", count, " entries; the limit is ", limit);
}

absl::Status ValidateSampling(const SamplingRequest& sampling, int vocabulary) {
  WEFT_RETURN_IF_ERROR(InRange("sampling.temperature", sampling.temperature, 0.f, 100.f));
  WEFT_RETURN_IF_ERROR(InRange("sampling.top_k", sampling.top_k, 0, kNoLimit));
  if (sampling.top_p && !(*sampling.top_p > 0 && *sampling.top_p <= 1)) {
    return Invalid("sampling.top_p is ", *sampling.top_p, "; it must be above 0 and at most 1");
  }
  WEFT_RETURN_IF_ERROR(InRange("sampling.min_p", sampling.min_p, 0.f, 1.f));
  WEFT_RETURN_IF_ERROR(
      InRange("sampling.repetition_penalty", sampling.repetition_penalty, 0.01f, 100.f));
  WEFT_RETURN_IF_ERROR(InRange("sampling.presence_penalty", sampling.presence_penalty, -2.f, 2.f));
  WEFT_RETURN_IF_ERROR(
      InRange("sampling.frequency_penalty", sampling.frequency_penalty, -2.f, 2.f));
  WEFT_RETURN_IF_ERROR(AtMost("sampling.logit_bias", sampling.logit_bias.size(), kMaxLogitBiases));
  for (const auto& [token, bias] : sampling.logit_bias) {
    WEFT_RETURN_IF_ERROR(InRange("a token id in sampling.logit_bias", token, 0, vocabulary - 1));
    WEFT_RETURN_IF_ERROR(
        InRange(absl::StrCat("sampling.logit_bias[", token, "]"), bias, -100.f, 100.f));
  }
  return absl::OkStatus();
}

absl::Status ValidateStops(const GenerateRequest& request, int vocabulary) {
  WEFT_RETURN_IF_ERROR(AtMost("stop", request.stop.size(), kMaxStopStrings));
  for (size_t index = 0; index < request.stop.size(); ++index) {
    const std::string& stop = request.stop[index];
    if (stop.empty() || stop.size() > kMaxStopStringBytes) {
      return Invalid("stop[", index, "] has ", stop.size(), " bytes; it must have from 1 to ",
                     kMaxStopStringBytes);
    }
    if (const auto offset = FindInvalidUtf8(stop)) {
      return Invalid("stop[", index, "] is not valid UTF-8 at byte ", *offset);
    }
  }
  WEFT_RETURN_IF_ERROR(AtMost("stop_token_ids", request.stop_token_ids.size(), kMaxStopTokens));
  return ValidateTokenIds("stop_token_ids", request.stop_token_ids, vocabulary);
}

absl::Status ValidateResuming(const GenerateRequest& request, int vocabulary) {
  const TokenIds& resumed = request.resume_token_ids;
  if (resumed.empty()) return absl::OkStatus();
  if (request.n.value_or(1) != 1) {
    return Invalid("n is ", *request.n, "; it must be 1 with resume_token_ids");
  }
  if (!request.sampling.seed) {
    return Invalid("resume_token_ids needs sampling.seed: the seed that the first reply named");
  }
  WEFT_RETURN_IF_ERROR(
      AtMost("resume_token_ids", resumed.size(), request.max_tokens.value_or(kNoLimit)));
  return ValidateTokenIds("resume_token_ids", resumed, vocabulary);
}

}  // namespace

absl::Status ValidateSettings(const GenerateRequest& request, int vocabulary) {
  WEFT_RETURN_IF_ERROR(InRange("max_tokens", request.max_tokens, 0, kNoLimit));
  WEFT_RETURN_IF_ERROR(InRange("min_tokens", request.min_tokens, 0, kNoLimit));
  if (request.max_tokens && request.min_tokens > *request.max_tokens) {
    return Invalid("min_tokens is ", request.min_tokens, "; it must be at most max_tokens, ",
                   *request.max_tokens);
  }
  WEFT_RETURN_IF_ERROR(InRange("n", request.n, 1, kMaxChoices));
  WEFT_RETURN_IF_ERROR(InRange("top_logprobs", request.top_logprobs, 0, kMaxTopLogprobs));
  if (request.top_logprobs > 0 && !request.logprobs && !request.prompt_logprobs) {
    return Invalid("top_logprobs is ", request.top_logprobs,
                   "; it must be 0 unless logprobs or prompt_logprobs is set");
  }
  WEFT_RETURN_IF_ERROR(InRange("priority", request.priority, -kMaxPriority, kMaxPriority));
  if (request.cache_salt.size() > kMaxSaltBytes) {
    return Invalid("cache_salt has ", request.cache_salt.size(), " bytes; the limit is ",
                   kMaxSaltBytes);
  }
  WEFT_RETURN_IF_ERROR(ValidateResuming(request, vocabulary));
  WEFT_RETURN_IF_ERROR(ValidateStops(request, vocabulary));
  return ValidateSampling(request.sampling, vocabulary);
}

absl::Status ValidateTokenIds(std::string_view field, std::span<const int32_t> ids,
                              int vocabulary) {
  for (size_t index = 0; index < ids.size(); ++index) {
    if (ids[index] >= 0 && ids[index] < vocabulary) continue;
    return Invalid(std::string(field), "[", index, "] is ", ids[index],
                   ", outside the vocabulary; it must be from 0 to ", vocabulary - 1);
  }
  return absl::OkStatus();
}

absl::Status ValidateTemplateTime(std::optional<int64_t> template_time) {
  return InRange("template_time", template_time, int64_t{0}, kEndOfYear9999);
}

absl::Status ValidatePromptLength(const GenerateRequest& request, size_t length, int context) {
  const auto* text = std::get_if<std::string>(&request.input);
  const char* field = text != nullptr                               ? "text"
                      : std::holds_alternative<Chat>(request.input) ? "chat"
                                                                    : "tokens.ids";
  // An empty text may still have become a BOS token.
  if (length == 0 || (text != nullptr && text->empty())) {
    return Invalid(field, " is empty; the prompt must have at least 1 token");
  }
  const int limit = request.max_tokens == 0 ? context : context - 1;
  if (length <= limit) {
    return AtMost("resume_token_ids", request.resume_token_ids.size(),
                  context - static_cast<int>(length));
  }
  return Invalid(field, " makes a prompt of ", length, " tokens; the limit is ", limit,
                 ", in a context of ", context);
}

}  // namespace weft
