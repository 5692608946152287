#include "server/json/field_names.h"

#include <cmath>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/spelling.h"
#include "runtime/base/utf8.h"
#include "server/log/log.h"

namespace weft {
namespace {

constexpr size_t kMaxNameBytes = 64;

struct ForeignSetting {
  const char* name;
  const char* ours;      // The nearest that Weft has, or null.
  double neutral = NAN;  // With this value, or an empty one, it changes nothing. False is 0.
};

constexpr char kTopLevel[] = "its members as fields of their own";
constexpr char kSystemMessage[] = "a message with the role system";

// From llama.cpp, Ollama, TGI, SGLang, TensorRT-LLM, Aphrodite, transformers and hosted APIs.
constexpr ForeignSetting kForeignSettings[] = {
    {"max_new_tokens", "max_tokens"},
    {"max_output_tokens", "max_tokens"},
    {"max_tokens_to_sample", "max_tokens"},
    {"max_gen_len", "max_tokens"},
    {"max_length", "max_tokens"},
    {"n_predict", "max_tokens", -1},
    {"num_predict", "max_tokens", -1},
    {"min_new_tokens", "min_tokens", 0},
    {"min_length", "min_tokens", 0},
    {"stop_sequence", "stop"},
    {"stop_sequences", "stop"},
    {"stop_strings", "stop"},
    {"stopping_strings", "stop"},
    {"stop_words", "stop"},
    {"stop_regex", "stop"},
    {"stop_str", "stop"},
    {"stop_token", "stop"},
    {"end_id", "stop_token_ids"},
    {"ignore_eos_token", "ignore_eos", 0},
    {"eos_token_id", "stop_token_ids"},
    {"ban_eos_token", "min_tokens", 0},
    {"num_return_sequences", "n", 1},
    {"candidate_count", "n", 1},
    {"n_probs", "logprobs", 0},
    {"top_n_tokens", "logprobs", 0},
    {"return_logprob", "logprobs", 0},
    {"return_tokens_as_token_ids", "return_token_ids", 0},
    {"random_seed", "seed"},
    {"sampling_seed", "seed"},
    {"temp", "temperature"},
    {"dynatemp_range", "temperature", 0},
    {"dynamic_temperature", "temperature", 0},
    {"smoothing_factor", "temperature", 0},
    {"mirostat", "top_p", 0},
    {"mirostat_mode", "top_p", 0},
    {"typical_p", "top_p", 1},
    {"typical", "top_p", 1},
    {"tfs", "top_p", 1},
    {"tfs_z", "top_p", 1},
    {"top_a", "min_p", 0},
    {"top_n_sigma", "min_p", -1},
    {"epsilon_cutoff", "min_p", 0},
    {"eta_cutoff", "min_p", 0},
    {"xtc_probability", nullptr, 0},
    {"penalty_alpha", nullptr, 0},
    {"guidance_scale", nullptr, 1},
    {"samplers", nullptr},
    {"custom_logit_processor", nullptr},
    {"watermark", nullptr, 0},
    {"repeat_penalty", "repetition_penalty", 1},
    {"rep_pen", "repetition_penalty", 1},
    {"dry_multiplier", "repetition_penalty", 0},
    {"no_repeat_ngram_size", "repetition_penalty", 0},
    {"sequence_bias", "logit_bias"},
    {"suppress_tokens", "logit_bias"},
    {"bad_words_ids", "logit_bias"},
    {"banned_strings", "logit_bias"},
    {"num_beams", nullptr, 1},
    {"beam_width", nullptr, 1},
    {"regex", "structured_outputs"},
    {"ebnf", "structured_outputs"},
    {"grammar", "structured_outputs"},
    {"json_schema", "response_format"},
    {"format", "response_format"},
    {"no_stop_trim", nullptr, 0},
    {"token_healing", nullptr, 0},
    {"truncate", nullptr, 0},
    {"lora", "model"},
    {"lora_path", "model"},
    {"resume_token_ids", nullptr},
    {"enable_thinking", "reasoning_effort"},
    {"think", "reasoning_effort"},
    {"thinking", "reasoning_effort"},
    {"reasoning", "reasoning_effort"},
    {"thinking_budget", "reasoning_effort", -1},
    {"thinking_token_budget", "reasoning_effort", -1},
    {"template_variables", "chat_template_kwargs"},
    {"system", kSystemMessage},
    {"system_prompt", kSystemMessage},
    {"instructions", kSystemMessage},
    {"extra_body", kTopLevel},
    {"generation_config", kTopLevel},
    {"options", kTopLevel},
    {"parameters", kTopLevel},
    {"sampling", kTopLevel},
    {"sampling_params", kTopLevel},
};

// Those that would change the reply, which either of OpenAI's endpoints honours or refuses.
constexpr std::string_view kOurSettings[] = {"add_generation_prompt",
                                             "add_special_tokens",
                                             "allowed_token_ids",
                                             "bad_words",
                                             "best_of",
                                             "cache_salt",
                                             "chat_template_kwargs",
                                             "continue_final_message",
                                             "echo",
                                             "expected_fingerprint",
                                             "frequency_penalty",
                                             "ignore_eos",
                                             "include_stop_str_in_output",
                                             "json_schema",
                                             "logit_bias",
                                             "logits_processors",
                                             "logprobs",
                                             "max_completion_tokens",
                                             "max_tokens",
                                             "messages",
                                             "min_p",
                                             "min_tokens",
                                             "n",
                                             "parallel_tool_calls",
                                             "presence_penalty",
                                             "priority",
                                             "prompt",
                                             "prompt_logprobs",
                                             "reasoning_effort",
                                             "repetition_penalty",
                                             "response_format",
                                             "return_token_ids",
                                             "seed",
                                             "skip_special_tokens",
                                             "stop",
                                             "stop_token_ids",
                                             "stream",
                                             "stream_options",
                                             "structured_outputs",
                                             "temperature",
                                             "template_time",
                                             "tool_choice",
                                             "tools",
                                             "top_k",
                                             "top_logprobs",
                                             "top_p",
                                             "truncate_prompt_tokens",
                                             "use_beam_search"};

// "maxTokens" and "max-tokens" both give "maxtokens".
std::string Letters(std::string_view name) {
  std::string letters = absl::AsciiStrToLower(std::string(name.substr(0, kMaxNameBytes)));
  std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return letters;
}

// A longer name can be further off and still be no other word.
std::optional<std::string_view> Intended(std::string_view name,
                                         std::span<const std::string_view> known) {
  const std::string letters = Letters(name);
  std::optional<std::string_view> nearest;
  int least = 3;
  for (const std::string_view candidate : known) {
    const std::string wanted = Letters(candidate);
    const int allowed = wanted.size() >= 9 ? 2 : wanted.size() >= 4 ? 1 : 0;
    const int distance = EditDistance(letters, wanted);
    if (distance > allowed || distance >= least) continue;
    nearest = candidate;
    least = distance;
  }
  return nearest;
}

// Many of these names are ordinary words, so only a long one may have a slip, and only one.
const ForeignSetting* ForeignSettingLike(std::string_view name) {
  const std::string letters = Letters(name);
  for (const ForeignSetting& setting : kForeignSettings) {
    const std::string wanted = Letters(setting.name);
    if (letters == wanted) return &setting;
    const bool is_close =
        wanted.size() >= 9 && std::abs(std::ssize(letters) - std::ssize(wanted)) <= 1;
    if (is_close && EditDistance(letters, wanted) == 1) return &setting;
  }
  return nullptr;
}

void RefuseUnlessNeutral(const JsonField& field, const ForeignSetting& setting) {
  if (field.is_neutral(setting.neutral)) return;
  if (setting.ours == nullptr) return RefuseIf(true, field);
  RefuseInFavorOf(setting.ours, field);
}

}  // namespace

void RefuseIf(bool is_asked_for, const JsonField& field) {
  if (!is_asked_for) return;
  field.Refuse("is not supported, and ignoring it would change the answer", Reason::kUnsupported);
}

void RefuseInFavorOf(const char* ours, const JsonField& field) {
  if (field.is_empty()) return;
  field.Refuse(absl::StrCat("is not supported; use ", ours), Reason::kUnsupported);
}

void RefuseKind(const JsonField& field, const char* supported) {
  field.Refuse(
      absl::StrCat("is ", Quoted(field.Or(std::string())), "; only ", supported, " is supported"));
}

void RefuseForeignSettings(const JsonField& settings) {
  for (const ForeignSetting& setting : kForeignSettings) {
    RefuseUnlessNeutral(settings[setting.name], setting);
  }
  // It narrows the penalty to the last tokens, so with no penalty it does nothing.
  RefuseIf(
      !settings["repetition_penalty"].is_neutral(1) && !settings["repeat_last_n"].is_neutral(-1),
      settings["repeat_last_n"]);
  if (!settings["do_sample"].Or(true)) {
    settings["do_sample"].Refuse("is not supported; use temperature 0", Reason::kUnsupported);
  }
  RefuseNearMisses(settings, kOurSettings);
  if (!settings.status().ok()) return;  // It may have too many fields to compare.
  for (const std::string& name : settings.unread_names()) {
    const ForeignSetting* setting = ForeignSettingLike(name);
    if (setting != nullptr) RefuseUnlessNeutral(settings[name], *setting);
  }
}

void RefuseNearMisses(const JsonField& object, std::span<const std::string_view> known) {
  // Each is compared with every known name.
  constexpr size_t kMaxUnknownFields = 256;
  const std::vector<std::string> unread = object.unread_names();
  if (unread.size() > kMaxUnknownFields) {
    return object[unread.back()].Refuse(absl::StrCat(
        "is one of ", unread.size(), " unknown fields; the limit is ", kMaxUnknownFields));
  }
  for (const std::string& name : unread) {
    const std::optional<std::string_view> intended = Intended(name, known);
    if (!intended || *intended == name || object[name].is_empty()) continue;
    return object[name].Refuse(absl::StrCat("is not a field; use ", std::string(*intended)),
                               Reason::kUnsupported);
  }
}

void LogIgnoredFields(const JsonField& object, const std::string& prefix) {
  constexpr size_t kMaxNames = 256;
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

absl::Status WithProtocolNames(const absl::Status& status, const ProtocolNames& names) {
  std::optional<FieldError> error = FieldError::Of(status);
  if (!error) return status;
  const std::pair<std::string_view, std::string_view> paths[] = {
      {"text", names.prompt},
      {"tokens.ids", names.prompt},
      {"inputs", names.prompt},
      {"request_id", names.request_id},
      {"top_logprobs", names.top_logprobs},
      {"sampling.", ""},
      {"chat.template_variables", "chat_template_kwargs"},
      {"chat.", ""},
      {"chat", names.chat}};
  std::string& field = error->field;
  for (const auto& [native, flat] : paths) {
    if (!field.starts_with(native)) continue;
    const std::string_view rest = std::string_view(field).substr(native.size());
    if (!native.ends_with('.') && !rest.empty() && rest[0] != '.' && rest[0] != '[') continue;
    field.replace(0, native.size(), flat);
    break;
  }
  return error->ToStatus();
}

}  // namespace weft
