#include "server/json/settings.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/json/constraints.h"
#include "server/json/field_names.h"

namespace weft {
namespace {

void ReadLogitBias(const JsonField& biases, SamplingRequest& sampling) {
  for (const std::string& name : biases.names()) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(name, &token)) return biases.Refuse("has a key that is not a token id");
    biases[name].Read(sampling.logit_bias[token]);
  }
}

void ReadSampling(const JsonField& object, SamplingRequest& sampling) {
  object["temperature"].Read(sampling.temperature);
  object["top_k"].Read(sampling.top_k);
  object["top_p"].Read(sampling.top_p);
  object["min_p"].Read(sampling.min_p);
  object["seed"].Read(sampling.seed);
  object["repetition_penalty"].Read(sampling.repetition_penalty);
  object["presence_penalty"].Read(sampling.presence_penalty);
  object["frequency_penalty"].Read(sampling.frequency_penalty);
  ReadLogitBias(object["logit_bias"], sampling);
  // In vLLM, -1 turns these off.
  if (sampling.top_k == -1) sampling.top_k = 0;
  if (sampling.seed == std::numeric_limits<uint64_t>::max()) sampling.seed.reset();
}

// Clients send many of these with the value that changes nothing, which passes.
void RefuseUnsupported(const JsonField& object, int choices) {
  for (const char* name : {"structural_tag", "bad_words", "allowed_token_ids", "logits_processors",
                           "truncate_prompt_tokens", "prompt_embeds", "suffix"}) {
    RefuseIf(!object[name].is_empty(), object[name]);
  }
  for (const std::string& name : object.names()) {
    if (name.starts_with("guided_")) RefuseInFavorOf("structured_outputs", object[name]);
  }
  RefuseInFavorOf("model", object["lora_name"]);
  RefuseInFavorOf("tools", object["functions"]);
  for (const auto& [name, usual] : {std::pair{"use_beam_search", false},
                                    {"include_stop_str_in_output", false},
                                    {"skip_special_tokens", true}}) {
    RefuseIf(object[name].Or(usual) != usual, object[name]);
  }
  const int best_of = object["best_of"].Or(1);
  RefuseIf(best_of != 1 && best_of != choices, object["best_of"]);
  RefuseIf(object["length_penalty"].Or(1.f) != 1, object["length_penalty"]);
}

}  // namespace

void ReadSettings(const JsonField& object, Order& order) {
  GenerateRequest& request = order.request;
  object["max_tokens"].Read(request.max_tokens);
  object["max_completion_tokens"].Read(request.max_tokens);
  object["min_tokens"].Read(request.min_tokens);
  for (std::string& text : object["stop"].OneOrMany<std::string>()) {
    if (!text.empty()) request.stop.push_back(std::move(text));  // Clients send "" for none.
  }
  object["stop_token_ids"].Read(request.stop_token_ids);
  object["ignore_eos"].Read(request.ignore_eos);
  object["n"].Read(request.n);
  object["priority"].Read(request.priority);
  object["cache_salt"].Read(request.cache_salt);
  object["expected_fingerprint"].Read(request.expected_fingerprint);
  object["template_time"].Read(request.template_time);
  ReadSampling(object, request.sampling);
  ReadResponseFormat(object["response_format"], order);
  ReadStructuredOutputs(object["structured_outputs"], order);
  RefuseUnsupported(object, request.n.value_or(1));
}

void ReadCompletionSettings(const JsonField& object, Order& order) {
  GenerateRequest& request = order.request;
  ReadSettings(object, order);
  RefuseIf(!object["tools"].is_empty(), object["tools"]);
  RefuseIf(!object["add_special_tokens"].Or(true), object["add_special_tokens"]);
  // Some clients send it as a chat has it.
  const JsonField count = object["logprobs"];
  if (count.is_number() || count.is_text()) {
    request.logprobs = true;
    count.Read(request.top_logprobs);
  } else {
    count.Read(request.logprobs);
  }
  if (request.logprobs) object["top_logprobs"].Read(request.top_logprobs);
}

void ReadSingleChatSettings(const JsonField& body, Order& order) {
  body["model"].Read(order.request.model);
  body["stream"].Read(order.stream);
  order.request.fallbacks = kChatFallbacks;
  ReadSettings(body, order);
  RefuseIf(!body["prompt_logprobs"].is_empty(), body["prompt_logprobs"]);
  RefuseIf(!body["n"].is_neutral(1), body["n"]);
}

absl::Status CheckListSize(const std::string& field, size_t prompts, const GenerateRequest& request,
                           int max_choices) {
  const size_t choices = prompts * std::max(1, request.n.value_or(1));
  if (prompts == 1 || choices <= max_choices) return absl::OkStatus();
  return InvalidField(field,
                      absl::StrCat("has ", prompts, " entries, which make ", choices,
                                   " choices; the limit is ", max_choices, " (--max-queue)"));
}

absl::Status CheckRepeatedPrompts(const std::string& field, size_t bytes, int n) {
  constexpr size_t kMostMebibytes = 64;
  if (bytes * std::max(1, n) <= kMostMebibytes << 20) return absl::OkStatus();
  return InvalidField(field, absl::StrCat("makes the reply repeat over ", kMostMebibytes,
                                          " MiB of prompts; lower n, or send fewer prompts"));
}

}  // namespace weft
