#include "runtime/checkpoint/generation_defaults.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/settings.h"

namespace weft {
namespace {

// They change what transformers generates. The model's logits are still right, so it is served.
void WarnOfIgnoredSettings(const Settings& generation) {
  const auto warn = [](const char* key) {
    LogWarning(absl::StrCat("generation_config.json: ", key, " is not supported, and is ignored"));
  };
  for (const char* key : {"bad_words_ids", "begin_suppress_tokens", "forced_bos_token_id",
                          "forced_eos_token_id", "sequence_bias", "suppress_tokens"}) {
    if (generation.Has(key)) warn(key);
  }
  for (const auto& [key, neutral] :
       {std::pair{"num_beams", 1}, {"no_repeat_ngram_size", 0}, {"typical_p", 1}}) {
    if (generation.Number(key, 0, 1e9).value_or(neutral) != neutral) warn(key);
  }
}

}  // namespace

absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::filesystem::path& folder,
                                                          int vocabulary) {
  WEFT_ASSIGN_OR_RETURN(const Settings model, Settings::Read(folder / "config.json"));
  WEFT_ASSIGN_OR_RETURN(const Settings generation,
                        Settings::ReadIfPresent(folder / "generation_config.json"));
  std::set<int32_t> eos;
  for (const Settings* file : {&model, &generation}) {
    for (const int64_t id : file->Integers("eos_token_id")) {
      if (id >= 0 && id < vocabulary) eos.insert(static_cast<int32_t>(id));
    }
  }
  GenerationDefaults defaults{
      .eos_token_ids = {eos.begin(), eos.end()},
      .do_sample = generation.Flag("do_sample"),
      .temperature = generation.Number("temperature", 0, 100),
      .top_k = generation.Integer("top_k", -1, std::numeric_limits<int>::max()),
      .top_p = generation.Number("top_p", 0, 1),
      .min_p = generation.Number("min_p", 0, 1),
      .repetition_penalty = generation.Number("repetition_penalty", 0.01, 100),
  };
  if (defaults.top_k == -1) defaults.top_k = 0;  // Files written for vLLM say "no limit" so.
  if (defaults.top_p) defaults.top_p = std::max(*defaults.top_p, 1e-9f);  // Keeps the likeliest.
  WarnOfIgnoredSettings(generation);
  WEFT_RETURN_IF_ERROR(model.status());
  WEFT_RETURN_IF_ERROR(generation.status());
  return defaults;
}

}  // namespace weft
