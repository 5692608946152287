#include "runtime/generator/sequence_specs.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace weft {
namespace {

// Below this, sampling is greedy in all but name, and 1 / temperature could overflow.
constexpr float kLowestTemperature = 1e-5f;

Sampling ToSampling(const SamplingRequest& asked) {
  const float temperature = asked.temperature.value_or(0);
  return {.temperature = temperature < kLowestTemperature ? 0 : temperature,
          .top_k = asked.top_k.value_or(0),
          .top_p = asked.top_p.value_or(1),
          .min_p = asked.min_p.value_or(0),
          .repetition_penalty = asked.repetition_penalty.value_or(1),
          .presence_penalty = asked.presence_penalty.value_or(0),
          .frequency_penalty = asked.frequency_penalty.value_or(0)};
}

// All that does not depend on the prompt. Its copies share their arrays.
SequenceSpec CommonSpec(const GenerateRequest& request, uint64_t seed) {
  std::vector<LogitBias> biases;
  biases.reserve(request.sampling.logit_bias.size());
  for (const auto& [token, bias] : request.sampling.logit_bias) biases.push_back({token, bias});
  return {.min_tokens = request.min_tokens,
          .stop_tokens = request.stop_token_ids,
          .biases = biases,
          .sampling = ToSampling(request.sampling),
          .seed = seed,
          .logprobs = request.logprobs,
          .top_logprobs = request.top_logprobs,
          .resumed = request.resume_token_ids,
          .priority = request.priority,
          .salt = CacheOwner(request)};
}

}  // namespace

SequenceSpecs SequenceSpecs::For(const GenerateRequest& request, std::span<const TokenIds> prompts,
                                 std::span<const MatcherSource> matchers, uint64_t seed,
                                 int context) {
  const int n = request.n.value_or(1);
  SequenceSpecs result;
  SequenceSpec spec = CommonSpec(request, seed);
  // A list has one seed, so a prompt that comes again goes on counting its choices. Otherwise it
  // would only repeat them.
  absl::flat_hash_map<absl::Span<const int32_t>, int> choices_so_far;
  int first_choice = 0;
  for (size_t index = 0; index < prompts.size(); ++index) {
    const TokenIds& prompt = prompts[index];
    const int room = context - static_cast<int>(prompt.size());
    spec.prompt = prompt;
    spec.matcher = matchers[index];
    spec.max_tokens = std::min(request.max_tokens.value_or(room), room);
    spec.score_prompt =
        request.prompt_logprobs && prompt.size() > 1 && request.resume_token_ids.empty();
    for (int choice = 0; choice < n && (spec.max_tokens > 0 || spec.score_prompt); ++choice) {
      spec.choice = choices_so_far[absl::MakeConstSpan(prompt)]++;
      result.specs.push_back(spec);
      result.choices.push_back(first_choice + choice);
      spec.score_prompt = false;
    }
    first_choice += n;
  }
  return result;
}

void SequenceSpecs::Adapt(const std::shared_ptr<const ServedAdapter>& adapter) {
  if (adapter == nullptr) return;
  for (SequenceSpec& spec : specs) {
    spec.adapter = {adapter, adapter->weights.get()};
    // The base model's salts start with a digit.
    spec.salt = absl::StrCat("adapter ", adapter->serial, ":", spec.salt);
  }
}

std::string CacheOwner(const GenerateRequest& request) {
  return absl::StrCat(request.tenant.size(), ":", request.tenant, request.cache_salt);
}

}  // namespace weft
