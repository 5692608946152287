#include "runtime/checkpoint/generation_defaults.h"

#include <limits>
#include <set>

#include "runtime/base/status.h"
#include "runtime/checkpoint/settings.h"

namespace weft {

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
      .top_p = generation.Number("top_p", 1e-9, 1),
      .min_p = generation.Number("min_p", 0, 1),
      .repetition_penalty = generation.Number("repetition_penalty", 0.01, 100),
  };
  if (defaults.top_k == -1) defaults.top_k = 0;  // Files written for vLLM say "no limit" so.
  WEFT_RETURN_IF_ERROR(model.status());
  WEFT_RETURN_IF_ERROR(generation.status());
  return defaults;
}

}  // namespace weft
