#include "runtime/checkpoint/gguf/architectures.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"

namespace weft::gguf {
namespace {

std::vector<Architecture> Architectures() {
  return {
      {"deepseek2", "deepseek_v3"},
      {"gemma2", "gemma2"},
      {"gemma3", "gemma3_text"},
      {.name = "gemma4",
       .model_type = "gemma4_text",
       .router = "router.proj",
       .experts = "experts"},
      {"glm4moe", "glm4_moe"},
      {.name = "gpt-oss", .model_type = "gpt_oss", .router = "mlp.router"},
      {.name = "granite", .model_type = "granite", .interleaves_heads = true},
      {.name = "granitemoe",
       .model_type = "granitemoe",
       .interleaves_heads = true,
       .router = "mlp.router"},
      {.name = "llama", .model_type = "llama", .interleaves_heads = true},
      {.name = "mistral3", .model_type = "ministral3", .interleaves_heads = true},
      {"olmo2", "olmo2"},
      {"phi3", "phi3"},
      {"qwen2", "qwen2"},
      {"qwen3", "qwen3"},
      {.name = "qwen35", .model_type = "qwen3_5_text", .alternates_key_heads = true},
      {.name = "qwen35moe",
       .model_type = "qwen3_5_moe_text",
       .alternates_key_heads = true,
       .shared_experts = "mlp.shared_expert"},
      {"qwen3moe", "qwen3_moe"},
      // Once its projections are apart, as they are here, it is Qwen3.5 with experts.
      {.name = "qwen3next",
       .model_type = "qwen3_5_moe_text",
       .shared_experts = "mlp.shared_expert"},
      {.name = "smollm3", .model_type = "smollm3", .interleaves_heads = true},
  };
}

}  // namespace

absl::StatusOr<Architecture> ReadArchitecture(const JsonField& metadata) {
  if (const JsonField kind = metadata["general.type"]; kind.Or<std::string>("model") != "model") {
    kind.RefuseValue("Weft needs the file of the model itself");
  }
  const JsonField name = metadata["general.architecture"];
  const std::vector<Architecture> all = Architectures();
  const auto found = std::ranges::find(all, name.Required<std::string>(), &Architecture::name);
  if (found == all.end()) {
    std::string known;
    for (const Architecture& each : all)
      absl::StrAppend(&known, known.empty() ? "" : ", ", each.name);
    name.RefuseValue("Weft runs the architectures " + known);
  }
  WEFT_RETURN_IF_ERROR(metadata.status());
  return *found;
}

}  // namespace weft::gguf
