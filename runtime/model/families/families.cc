#include "runtime/model/families/families.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/model/families/settings.h"

namespace weft {
namespace families {

Compose GptJ, Llama, Mistral, Olmo2, Qwen2, Qwen3, SmolLm3;

namespace {

struct Family {
  const char* model_type;
  Compose* compose;
};

constexpr Family kFamilies[] = {
    {.model_type = "gptj", .compose = GptJ},         {.model_type = "llama", .compose = Llama},
    {.model_type = "ministral", .compose = Mistral}, {.model_type = "mistral", .compose = Mistral},
    {.model_type = "olmo2", .compose = Olmo2},       {.model_type = "qwen2", .compose = Qwen2},
    {.model_type = "qwen3", .compose = Qwen3},       {.model_type = "smollm3", .compose = SmolLm3},
};

// Null if there is none, which it refuses.
Compose* FindFamily(const JsonField& model_type) {
  const auto name = model_type.Or<std::string>("");
  std::string known;
  for (const Family& family : kFamilies) {
    if (name == family.model_type) return family.compose;
    absl::StrAppend(&known, known.empty() ? "" : ", ", family.model_type);
  }
  model_type.RefuseValue("Weft runs the architectures " + known);
  return nullptr;
}

void RefuseExperts(const JsonField& config) {
  for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
    if (config[key].is_set()) config[key].RefuseValue("Weft does not run a mixture of experts");
  }
}

void RefuseAllButGenerators(const JsonField& architectures) {
  const std::vector<std::string> classes = architectures.OneOrMany<std::string>();
  const auto generates = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    architectures.RefuseValue("Weft runs only text generators, named ...ForCausalLM");
  }
}

// transformers honours these in any family, in its masks, its cache or the layers' own settings.
void RefuseOtherArithmetic(const JsonField& config) {
  constexpr const char* kCausalOnly = "Weft lets a token see only the tokens before it";
  if (!config["is_causal"].Or(true)) config["is_causal"].RefuseValue(kCausalOnly);
  if (config["use_bidirectional_attention"].Or(false)) {
    config["use_bidirectional_attention"].RefuseValue(kCausalOnly);
  }
  for (const char* key :
       {"per_layer_config", "attention_chunk_size", "kv_sharing_modes", "num_kv_shared_layers"}) {
    const JsonField value = config[key];
    const bool is_off = value.is_empty() || (value.is_number() && value.Or(0.0) == 0);
    if (!is_off) value.RefuseValue("Weft does not implement it");
  }
}

DType ReadDType(const JsonField& config) {
  const auto name = config[config["dtype"].is_set() ? "dtype" : "torch_dtype"].Or<std::string>("");
  return name == "float32" ? DType::kF32 : name == "bfloat16" ? DType::kBF16 : DType::kF16;
}

}  // namespace
}  // namespace families

absl::StatusOr<Blueprint> ReadBlueprint(const std::filesystem::path& folder) {
  WEFT_RETURN_IF_ERROR(CheckModelFolder(folder));
  WEFT_ASSIGN_OR_RETURN(const JsonField config, JsonField::Load(folder / "config.json"));
  families::RefuseExperts(config);
  families::Compose* const compose = families::FindFamily(config["model_type"]);
  if (compose == nullptr) return config.status();
  families::RefuseAllButGenerators(config["architectures"]);
  families::RefuseOtherArithmetic(config);

  Blueprint model{.config = {.architecture = config["model_type"].Required<std::string>(),
                             .vocabulary = config["vocab_size"].Size(families::kLargestVocabulary),
                             .dtype = families::ReadDType(config)}};
  compose(config, model);
  WEFT_RETURN_IF_ERROR(config.status());
  return model;
}

}  // namespace weft
