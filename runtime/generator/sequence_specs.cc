#include "runtime/generator/sequence_specs.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

// Below this, sampling is greedy in all but name, and 1 / temperature could overflow.
constexpr float kLowestTemperature = 1e-5f;

Sampling ResolveSampling(const SamplingRequest& asked, const GenerationDefaults& defaults) {
  // As in transformers, a checkpoint is greedy unless it says do_sample.
  const float temperature = asked.temperature.value_or(
      defaults.do_sample.value_or(false) ? defaults.temperature.value_or(1) : 0);
  return {.temperature = temperature < kLowestTemperature ? 0 : temperature,
          .top_k = asked.top_k.value_or(defaults.top_k.value_or(0)),
          .top_p = asked.top_p.value_or(defaults.top_p.value_or(1)),
          .min_p = asked.min_p.value_or(defaults.min_p.value_or(0)),
          .repetition_penalty =
              asked.repetition_penalty.value_or(defaults.repetition_penalty.value_or(1)),
          .presence_penalty = asked.presence_penalty.value_or(0),
          .frequency_penalty = asked.frequency_penalty.value_or(0)};
}

}  // namespace

std::vector<SequenceSpec> MakeSequenceSpecs(const GenerateRequest& request, const TokenIds& prompt,
                                            uint64_t seed, const GenerationDefaults& defaults,
                                            int context) {
  const int room = context - static_cast<int>(prompt.size());
  TokenIds stop_tokens = request.stop_token_ids;
  if (!request.ignore_eos) {
    stop_tokens.insert(stop_tokens.end(), defaults.eos_token_ids.begin(),
                       defaults.eos_token_ids.end());
  }
  std::vector<LogitBias> biases;
  biases.reserve(request.sampling.logit_bias.size());
  for (const auto& [token, bias] : request.sampling.logit_bias) biases.push_back({token, bias});
  SequenceSpec spec{
      .prompt = prompt,
      .max_tokens = std::min(request.max_tokens.value_or(room), room),
      .min_tokens = request.min_tokens,
      .stop_tokens = stop_tokens,
      .biases = biases,
      .sampling = ResolveSampling(request.sampling, defaults),
      .seed = seed,
      .logprobs = request.logprobs,
      .score_prompt =
          request.prompt_logprobs && prompt.size() > 1 && request.resume_token_ids.empty(),
      .top_logprobs = request.top_logprobs,
      .resumed = request.resume_token_ids,
      .priority = request.priority,
      .salt = absl::StrCat(request.tenant.size(), ":", request.tenant, request.cache_salt)};

  std::vector<SequenceSpec> specs;
  while (spec.choice < request.n.value_or(1) && (spec.max_tokens > 0 || spec.score_prompt)) {
    specs.push_back(spec);
    ++spec.choice;
    spec.score_prompt = false;
  }
  return specs;
}

}  // namespace weft
