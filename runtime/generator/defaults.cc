#include "runtime/generator/defaults.h"

#include <algorithm>
#include <optional>

namespace weft {
namespace {

template <typename T>
void FillIfUnset(std::optional<T>& value, const std::optional<T>& fallback) {
  if (!value) value = fallback;
}

}  // namespace

void ApplyDefaults(const GenerationDefaults& defaults, GenerateRequest& request) {
  SamplingRequest& sampling = request.sampling;
  if (!sampling.temperature) {
    const bool samples = request.fallbacks.do_sample || defaults.do_sample.value_or(false);
    sampling.temperature = samples ? defaults.temperature.value_or(1) : 0;
  }
  FillIfUnset(sampling.top_k, defaults.top_k);
  FillIfUnset(sampling.top_p, defaults.top_p);
  FillIfUnset(sampling.min_p, defaults.min_p);
  FillIfUnset(sampling.repetition_penalty, defaults.repetition_penalty);
  FillIfUnset(sampling.presence_penalty, defaults.presence_penalty);

  std::optional<int32_t> length = defaults.max_new_tokens;
  FillIfUnset(length, request.fallbacks.max_tokens);
  if (length && !request.max_tokens) request.max_tokens = std::max(*length, request.min_tokens);

  if (request.ignore_eos) return;
  request.stop_token_ids.insert(request.stop_token_ids.end(), defaults.eos_token_ids.begin(),
                                defaults.eos_token_ids.end());
  // They would cut a constrained answer short.
  if (request.constraint.kind != Constraint::Kind::kNone) return;
  request.stop.insert(request.stop.end(), defaults.stop_strings.begin(),
                      defaults.stop_strings.end());
}

}  // namespace weft
