#include "server/json/settings.h"

#include <limits>
#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "runtime/base/utf8.h"
#include "server/log/log.h"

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
  for (const char* name :
       {"structured_outputs", "structural_tag", "grammar", "json_schema", "bad_words",
        "allowed_token_ids", "logits_processors", "truncate_prompt_tokens", "prompt_logprobs",
        "prompt_embeds", "lora_name", "tools", "functions", "suffix"}) {
    RefuseIf(!object[name].is_empty(), object[name]);
  }
  for (const std::string& name : object.names()) {
    if (name.starts_with("guided_")) RefuseIf(!object[name].is_empty(), object[name]);
  }
  for (const auto& [name, usual] : {std::pair{"use_beam_search", false},
                                    {"include_stop_str_in_output", false},
                                    {"skip_special_tokens", true}}) {
    RefuseIf(object[name].Or(usual) != usual, object[name]);
  }
  const JsonField format = object["response_format"];
  RefuseIf(format["type"].Or<std::string>("text") != "text", format);
  const int best_of = object["best_of"].Or(1);
  RefuseIf(best_of != 1 && best_of != choices, object["best_of"]);
  RefuseIf(object["length_penalty"].Or(1.f) != 1, object["length_penalty"]);
}

}  // namespace

void ReadSettings(const JsonField& object, GenerateRequest& request) {
  object["max_tokens"].Read(request.max_tokens);
  object["max_completion_tokens"].Read(request.max_tokens);
  object["min_tokens"].Read(request.min_tokens);
  request.stop = ReadWords(object["stop"]);
  object["stop_token_ids"].Read(request.stop_token_ids);
  object["ignore_eos"].Read(request.ignore_eos);
  object["n"].Read(request.n);
  object["priority"].Read(request.priority);
  object["cache_salt"].Read(request.cache_salt);
  ReadSampling(object, request.sampling);
  RefuseUnsupported(object, request.n.value_or(1));
}

void ReadLogprobCount(const JsonField& count, GenerateRequest& request) {
  // Some clients send it as a chat has it.
  if (!count.is_number() && !count.is_text()) return count.Read(request.logprobs);
  request.logprobs = true;
  count.Read(request.top_logprobs);
}

std::vector<std::string> ReadWords(const JsonField& field) {
  std::vector<std::string> words;
  if (field.is_text()) {
    field.Read(words.emplace_back());
  } else {
    field.Read(words);
  }
  std::erase(words, "");
  return words;
}

void RefuseIf(bool is_asked_for, const JsonField& field) {
  if (is_asked_for) field.Refuse("is not supported, and ignoring it would change the answer");
}

void LogIgnoredFields(const JsonField& object, const std::string& prefix) {
  constexpr size_t kMaxNames = 256;
  constexpr size_t kMaxNameBytes = 64;
  static std::mutex mutex;
  static std::set<std::string> logged;
  for (const std::string& unread : object.unread_names()) {
    const std::string name = prefix + std::string(Utf8Prefix(unread, kMaxNameBytes));
    std::unique_lock lock(mutex);
    if (logged.size() == kMaxNames) return;
    if (!logged.insert(name).second) continue;
    lock.unlock();
    Log(LogLevel::kWarning, "ignoring a field", {{"field", name}});
  }
}

std::string WithFlatNames(const absl::Status& status, const std::string& prompt) {
  const std::pair<std::string_view, std::string> names[] = {
      {"sampling.", ""},
      {"a token id in sampling.", "a token id in "},
      {"tokens.ids", prompt},
      {"text ", prompt + " "},
      {"chat.messages", "messages"},
      {"chat.template_variables", "chat_template_kwargs"},
      {"chat makes", "messages makes"},
      {"request_id", "the request's id"}};
  std::string message(status.message());
  for (const auto& [native, flat] : names) {
    if (message.starts_with(native)) return message.replace(0, native.size(), flat);
  }
  return message;
}

}  // namespace weft
