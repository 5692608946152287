#include "runtime/checkpoint/generation_defaults.h"

#include <limits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/config.h"

namespace weft {
namespace {

constexpr int kNoLimit = std::numeric_limits<int>::max();

// Keys that change a reply whenever they hold anything.
constexpr const char* kIgnoredKeys[] = {"bad_words_ids",
                                        "begin_suppress_tokens",
                                        "constraints",
                                        "dola_layers",
                                        "exponential_decay_length_penalty",
                                        "force_words_ids",
                                        "forced_bos_token_id",
                                        "forced_decoder_ids",
                                        "forced_eos_token_id",
                                        "logit_bias",
                                        "max_time",
                                        "sequence_bias",
                                        "suppress_tokens",
                                        "top_h",
                                        "watermarking_config"};

// Keys that do so unless they hold this number. False counts as 0.
constexpr std::pair<const char*, double> kIgnoredUnless[] = {{"diversity_penalty", 0},
                                                             {"encoder_no_repeat_ngram_size", 0},
                                                             {"encoder_repetition_penalty", 1},
                                                             {"epsilon_cutoff", 0},
                                                             {"eta_cutoff", 0},
                                                             {"frequency_penalty", 0},
                                                             {"guidance_scale", 1},
                                                             {"min_length", 0},
                                                             {"min_new_tokens", 0},
                                                             {"no_repeat_ngram_size", 0},
                                                             {"num_beam_groups", 1},
                                                             {"num_beams", 1},
                                                             {"num_return_sequences", 1},
                                                             {"penalty_alpha", 0},
                                                             {"token_healing", 0},
                                                             {"typical_p", 1}};

// Many files set max_length to the model's context, and some to the default of transformers, 20.
// Neither is a wish for shorter replies.
bool ShortensReplies(const JsonField& max_length, const JsonField& context) {
  if (!max_length.is_number() || max_length.Or(0.0) == 20) return false;
  return !context.is_number() || max_length.Or(0.0) < context.Or(0.0);
}

// The model's logits are still right, so it is served.
void WarnOfIgnoredSettings(const JsonField& generation, const JsonField& model) {
  const auto warn = [](const char* key) {
    LogWarning(absl::StrCat("generation_config.json: ", key, " is not supported, and is ignored"));
  };
  for (const char* key : kIgnoredKeys) {
    if (!generation[key].is_empty()) warn(key);
  }
  for (const auto& [key, neutral] : kIgnoredUnless) {
    if (!generation[key].is_neutral(neutral)) warn(key);
  }
  if (!generation["max_new_tokens"].is_set() &&
      ShortensReplies(generation["max_length"], model["max_position_embeddings"])) {
    warn("max_length");
  }
  if (generation["do_sample"].is_flag() && !generation["do_sample"].Or(true) &&
      generation["temperature"].Or(1.0) != 0) {
    LogWarning(
        "generation_config.json: do_sample is false, but OpenAI's API and KServe sample all the "
        "same; for greedy replies there, set temperature to 0 in the file or the request");
  }
}

std::vector<std::string> ReadStopStrings(const JsonField& field) {
  std::vector<std::string> strings = field.OneOrMany<std::string>();
  std::erase(strings, "");
  if (strings.size() > kMaxStopStrings) {
    field.Refuse(absl::StrCat("has ", strings.size(), " entries; the limit is ", kMaxStopStrings));
  }
  for (const std::string& text : strings) {
    if (text.size() <= kMaxStopStringBytes) continue;
    field.Refuse(absl::StrCat("has an entry of ", text.size(), " bytes; the limit is ",
                              kMaxStopStringBytes));
  }
  return strings;
}

absl::StatusOr<GenerationDefaults> DefaultsIn(const JsonField& model, const JsonField& generation,
                                              int vocabulary) {
  const JsonField text_model = model["text_config"].is_set() ? model["text_config"] : model;
  std::set<int32_t> eos;
  for (const JsonField* file : {&model, &text_model, &generation}) {
    for (const int64_t id : (*file)["eos_token_id"].OneOrMany<int64_t>()) {
      if (id >= 0 && id < vocabulary) eos.insert(static_cast<int32_t>(id));
    }
  }
  GenerationDefaults defaults{
      .eos_token_ids = {eos.begin(), eos.end()},
      .stop_strings = ReadStopStrings(generation["stop_strings"]),
      .max_new_tokens = generation["max_new_tokens"].Integer(1, kNoLimit),
      .temperature = generation["temperature"].Number(0, 100),
      .top_k = generation["top_k"].Integer(-1, kNoLimit),
      .top_p = generation["top_p"].Number(0, 1),
      .min_p = generation["min_p"].Number(0, 1),
      .repetition_penalty = generation["repetition_penalty"].Number(0.01, 100),
      .presence_penalty = generation["presence_penalty"].Number(-2, 2),
  };
  generation["do_sample"].Read(defaults.do_sample);
  if (defaults.top_k == -1) defaults.top_k = 0;  // Files written for vLLM say "no limit" so.
  WEFT_RETURN_IF_ERROR(model.status());
  WEFT_RETURN_IF_ERROR(generation.status());
  WarnOfIgnoredSettings(generation, text_model);
  return defaults;
}

}  // namespace

absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::filesystem::path& model,
                                                          int vocabulary) {
  if (gguf::IsFile(model)) {
    WEFT_ASSIGN_OR_RETURN(const gguf::Files files, gguf::Files::Open(model));
    WEFT_ASSIGN_OR_RETURN(const JsonField generation, gguf::ReadGenerationConfig(files));
    return DefaultsIn(generation, generation, vocabulary);
  }
  WEFT_ASSIGN_OR_RETURN(const JsonField config, JsonField::Load(model / "config.json"));
  WEFT_ASSIGN_OR_RETURN(const JsonField generation,
                        JsonField::LoadIfPresent(model / "generation_config.json"));
  return DefaultsIn(config, generation, vocabulary);
}

}  // namespace weft
