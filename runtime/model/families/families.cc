#include "runtime/model/families/families.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/gguf/config.h"
#include "runtime/model/families/settings.h"

namespace weft {
namespace families {

Compose DeepseekV3, Gemma2, Gemma3, Gemma4, Gemma4Unified, Glm4Moe, Glm4MoeLite, GptJ, GptOss,
    Granite, GraniteMoe, Llama, Ministral3, Mistral, Mixtral, Olmo2, Olmo3, Phi3, Qwen2, Qwen3,
    Qwen35, Qwen35Moe, Qwen3Moe, Qwen3Next, SmolLm3;

namespace {

struct Family {
  const char* model_type;
  Compose* compose;
};

constexpr Family kFamilies[] = {
    {"deepseek_v3", DeepseekV3},
    {"gemma2", Gemma2},
    {"gemma3_text", Gemma3},
    {"gemma4_text", Gemma4},
    {"gemma4_unified_text", Gemma4Unified},
    {"glm4_moe", Glm4Moe},
    {"glm4_moe_lite", Glm4MoeLite},
    {"gpt_oss", GptOss},
    {"gptj", GptJ},
    {"granite", Granite},
    {"granitemoe", GraniteMoe},
    {"llama", Llama},
    {"ministral", Mistral},
    {"ministral3", Ministral3},
    {"mistral", Mistral},
    {"mixtral", Mixtral},
    {"olmo2", Olmo2},
    {"olmo3", Olmo3},
    {"phi3", Phi3},
    {"qwen2", Qwen2},
    {"qwen3", Qwen3},
    {"qwen3_5_moe_text", Qwen35Moe},
    {"qwen3_5_text", Qwen35},
    {"qwen3_moe", Qwen3Moe},
    {"qwen3_next", Qwen3Next},
    {"smollm3", SmolLm3},
};

// A multimodal model, of which Weft runs the part that text_config describes.
struct Wrapper {
  const char* model_type;
  const char* usual_text_type;
};

constexpr Wrapper kWrappers[] = {{"gemma3", "gemma3_text"},
                                 {"gemma4", "gemma4_text"},
                                 {"gemma4_unified", "gemma4_unified_text"},
                                 {"mistral3", "mistral"},
                                 {"qwen3_5", "qwen3_5_text"},
                                 {"qwen3_5_moe", "qwen3_5_moe_text"}};

// Null if there is none.
template <typename Row, size_t kRows>
const Row* Find(const Row (&table)[kRows], const std::string& model_type) {
  const Row* row = std::ranges::find(table, model_type, &Row::model_type);
  return row == std::end(table) ? nullptr : row;
}

std::string KnownTypes() {
  std::string text = "Weft runs the architectures ";
  for (const Family& family : kFamilies) absl::StrAppend(&text, family.model_type, ", ");
  text += "and the text models inside";
  for (const Wrapper& wrapper : kWrappers) {
    absl::StrAppend(&text, &wrapper == kWrappers ? " " : ", ", wrapper.model_type);
  }
  return text;
}

void RefuseAllButGenerators(const JsonField& architectures) {
  const std::vector<std::string> classes = architectures.OneOrMany<std::string>();
  const auto generates = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || name.ends_with("ForConditionalGeneration");
  };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    architectures.RefuseValue(
        "Weft runs only text generators, named ...ForCausalLM or ...ForConditionalGeneration");
  }
}

// transformers honours these in any family, in its masks, its cache or the layers' own settings. A
// family that implements one has read it.
void RefuseUnreadArithmetic(const JsonField& config) {
  constexpr const char* kCausalOnly = "Weft lets a token see only the tokens before it";
  if (!config["is_causal"].Or(true)) config["is_causal"].RefuseValue(kCausalOnly);
  const std::vector<std::string> unread = config.unread_names();
  const auto refuse = [&](const char* key, const char* objection) {
    if (std::ranges::count(unread, key) > 0 && !config[key].is_neutral(0)) {
      config[key].RefuseValue(objection);
    }
  };
  refuse("use_bidirectional_attention", kCausalOnly);
  for (const char* key :
       {"per_layer_config", "attention_chunk_size", "kv_sharing_modes", "num_kv_shared_layers"}) {
    refuse(key, "Weft does not implement it in this family");
  }
}

JsonField DTypeIn(const JsonField& config) {
  return FirstSet(config["dtype"], config["torch_dtype"]);
}

DType ReadDType(const JsonField& type, DType usual) {
  if (!type.is_set()) return usual;
  const auto name = type.Or<std::string>("");
  return name == "float32" ? DType::kF32 : name == "bfloat16" ? DType::kBF16 : DType::kF16;
}

absl::StatusOr<Blueprint> ComposeModel(const JsonField& file) {
  const auto architecture = file["model_type"].Or<std::string>("");
  const Wrapper* const wrapper = Find(kWrappers, architecture);
  const JsonField config = wrapper == nullptr ? file : file["text_config"];
  if (!config.is_set()) config.Refuse("is required");
  const JsonField type = config["model_type"];
  const Family* const family =
      Find(kFamilies, type.Or<std::string>(wrapper == nullptr ? "" : wrapper->usual_text_type));
  if (family == nullptr) {
    type.RefuseValue(KnownTypes());
    return file.status();
  }
  RefuseAllButGenerators(file["architectures"]);

  Blueprint model{.config = {.architecture = architecture, .dtype = DType::kF16}};
  family->compose(config, model);
  model.config.dtype = ReadDType(FirstSet(DTypeIn(file), DTypeIn(config)), model.config.dtype);
  RefuseUnreadArithmetic(config);
  if (wrapper != nullptr) {
    RefuseUnreadArithmetic(file);
    // transformers 5 writes this here and obeys it. In files that lack it, the text model decides.
    file["tie_word_embeddings"].Read(model.inventory.tables.tied);
  }
  WEFT_RETURN_IF_ERROR(file.status());
  return model;
}

absl::StatusOr<Blueprint> ComposeGguf(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const gguf::Files files, gguf::Files::Open(path));
  WEFT_ASSIGN_OR_RETURN(const gguf::Architecture architecture,
                        gguf::ReadArchitecture(files.metadata));
  WEFT_ASSIGN_OR_RETURN(const JsonField config, gguf::ReadConfig(files, architecture));
  WEFT_ASSIGN_OR_RETURN(Blueprint model, ComposeModel(config));
  model.config.architecture = architecture.name;
  // The converter has added the 1.
  for (NormSpec& norm : model.inventory.norms) {
    if (norm.scale == NormSpec::Scale::kOnePlusWeight) norm.scale = NormSpec::Scale::kWeight;
  }
  for (DeltaSpec& delta : model.inventory.deltas) {
    delta.alternates_key_heads = architecture.alternates_key_heads;
  }
  return model;
}

}  // namespace
}  // namespace families

absl::StatusOr<Blueprint> ReadBlueprint(const std::filesystem::path& model) {
  if (gguf::IsFile(model)) return families::ComposeGguf(model);
  WEFT_RETURN_IF_ERROR(CheckModelFolder(model));
  WEFT_ASSIGN_OR_RETURN(const JsonField file, JsonField::Load(model / "config.json"));
  return families::ComposeModel(file);
}

}  // namespace weft
