#include "runtime/checkpoint/quantization_config.h"

#include <array>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

// The objects that hold quantization settings, the most trusted first. Never empty.
using Sources = std::vector<JsonField>;
using Spellings = std::initializer_list<const char*>;

constexpr int kLargestGroup = 1 << 24;
constexpr const char* kRemedy =
    "; use a GPTQ, AWQ, AutoRound, compressed-tensors or float checkpoint";

std::string Word(const JsonField& setting) {
  return absl::AsciiStrToLower(setting.Or(std::string()));
}

JsonField Find(const Sources& sources, Spellings spellings) {
  for (const JsonField& source : sources) {
    for (const char* key : spellings) {
      if (source[key].is_set()) return source[key];
    }
  }
  return sources.front()[*spellings.begin()];
}

// For a setting that the tensors cannot confirm, so that its sources and spellings must agree.
JsonField FindUndisputed(const Sources& sources, Spellings spellings) {
  JsonField first = Find(sources, spellings);
  for (const JsonField& source : sources) {
    for (const char* key : spellings) {
      if (!source[key].is_set() || Word(source[key]) == Word(first)) continue;
      const bool same_source = source[first.name()].path() == first.path() && first.name() != key;
      source[key].RefuseValue(absl::StrCat(
          std::string(first.name()), same_source ? "" : " in another of the model's files",
          " says ", Quoted(Word(first)), "; correct the one that is wrong"));
    }
  }
  return first;
}

JsonField FindWidth(const Sources& sources) { return Find(sources, {"bits", "w_bit", "wbits"}); }

// GPTQModel and AutoRound give some modules settings of their own.
std::vector<JsonField> ModuleOverrides(const Sources& sources) {
  std::vector<JsonField> overrides;
  for (const char* key : {"dynamic", "extra_config"}) {
    const JsonField modules = Find(sources, {key});
    if (!modules.is_object()) continue;
    for (const JsonField& module : modules.members()) {
      if (module.is_object()) overrides.push_back(module);
    }
  }
  return overrides;
}

void AddGroupSize(const JsonField& setting, std::set<int>& sizes) {
  if (const int size = setting.Integer(-1, kLargestGroup).value_or(-1); size > 0)
    sizes.insert(size);
}

int ReadWidth(const JsonField& setting, WeightFormat format) {
  const int bits = setting.Integer(1, 32).value_or(4);
  const auto require = [&](bool allowed, const char* widths) {
    if (allowed) return;
    setting.RefuseValue(absl::StrCat("Weft reads ", NameOf(format), " of ", widths, " bits"));
  };
  if (format == WeightFormat::kGptq) require((bits >= 2 && bits <= 4) || bits == 8, "2, 3, 4 or 8");
  if (format == WeightFormat::kAwq) require(bits == 4, "4");
  if (format == WeightFormat::kCompressedTensors) require(bits == 4 || bits == 8, "4 or 8");
  return bits;
}

// The keys with which GPTQModel, AutoRound and compressed-tensors ask for more than integer
// weights. Most leave the tensors looking ordinary, so nothing later would catch them.
void RefuseOtherArithmetic(const JsonField& settings) {
  const auto refuse = [&](Spellings keys, const char* feature) {
    for (const char* key : keys) {
      const JsonField setting = settings[key];
      if (setting.is_flag() ? !setting.Or(false) : setting.is_empty()) continue;
      setting.RefuseValue(
          absl::StrCat("Weft does not implement ", feature, "; quantize the model without that"));
    }
  };
  refuse({"activation", "input_activations", "output_activations", "attention_input_activations",
          "static_attention_dtype"},
         "quantized activations, only weight-only schemes such as W4A16");
  refuse({"kv_cache_scheme", "static_kv_dtype"}, "a checkpoint's own scales for the KV cache");
  refuse(
      {"rotation", "rotation_config", "rotation_configs", "spinquant_config", "transform_config"},
      "rotated activations");
  refuse({"adapter"}, "adapters");
  refuse({"super_bits", "super_group_size"}, "quantized scales");
  refuse({"moe_sparsity_config"}, "sparse experts");
  if (settings["act_bits"].Or(16) < 16) {
    settings["act_bits"].RefuseValue("Weft reads only weight-only schemes such as W4A16");
  }
  if (const JsonField words = settings["pack_dtype"]; words.is_set() && Word(words) != "int32") {
    words.RefuseValue("Weft reads codes packed in int32; save the model so");
  }
}

// From an entry such as "gptqmodel:5.4.2".
std::optional<int> GptqModelVersion(const Sources& sources) {
  for (const std::string& tool : Find(sources, {"meta"})["quantizer"].OneOrMany<std::string>()) {
    const std::vector<std::string> parts =
        absl::StrSplit(absl::AsciiStrToLower(tool), absl::ByAnyChar(":."));
    if (parts[0] != "gptqmodel") continue;
    int major = 0;
    int minor = 0;
    const bool numbered = parts.size() > 2 && absl::SimpleAtoi(parts[1], &major) &&
                          absl::SimpleAtoi(parts[2], &minor) && major >= 0 && major < 10000;
    return numbered ? 100 * major + minor % 100 : 0;
  }
  return std::nullopt;
}

void RefuseFloatCodes(const JsonField& type) {
  if (!type.is_set() || Word(type) == "int" || Word(type) == "int_sym" ||
      Word(type) == "int_asym") {
    return;
  }
  type.RefuseValue(absl::StrCat("Weft reads integer codes, not FP8 or FP4 weights", kRemedy));
}

// What GPTQ and AWQ spell alike.
QuantizationConfig ReadPacked(const Sources& sources, WeightFormat format) {
  QuantizationConfig config{.format = format, .bits = ReadWidth(FindWidth(sources), format)};
  AddGroupSize(Find(sources, {"group_size", "q_group_size"}), config.group_sizes);
  Find(sources, {"model_file_base_name"}).Read(config.file_stem);
  RefuseFloatCodes(Find(sources, {"data_type"}));
  for (const JsonField& module : ModuleOverrides(sources)) {
    if (module["bits"].Or(0) >= 16) continue;  // AutoRound left it in float.
    ReadWidth(module["bits"], format);
    AddGroupSize(module["group_size"], config.module_group_sizes);
    RefuseFloatCodes(module["data_type"]);
    RefuseOtherArithmetic(module);
  }
  return config;
}

QuantizationConfig ReadGptq(const Sources& sources) {
  QuantizationConfig config = ReadPacked(sources, WeightFormat::kGptq);
  config.act_order =
      Find(sources, {"desc_act"}).Or(false) && !Find(sources, {"static_groups"}).Or(false);
  const JsonField symmetric = Find(sources, {"sym"});
  config.asymmetric = !symmetric.Or(true);
  config.all_symmetric = symmetric.Or(false) && ModuleOverrides(sources).empty();

  const JsonField layout = FindUndisputed(sources, {"format", "checkpoint_format"});
  if (Word(layout) == "gptq_v2") {
    config.zeros = GptqZeros::kPlain;
  } else if (layout.is_set() && Word(layout) != "gptq") {
    layout.RefuseValue("Weft reads the layouts gptq and gptq_v2; save the model in one of those");
  } else if (const std::optional<int> version = GptqModelVersion(sources)) {
    config.zeros = GptqZeros::kLessOneInWords;
    config.gptqmodel_version = *version;
  }
  if (const JsonField marlin = Find(sources, {"is_marlin_format"}); marlin.Or(false)) {
    marlin.RefuseValue("Weft does not read the Marlin layout; save the model in the gptq layout");
  }
  return config;
}

QuantizationConfig ReadAwq(const Sources& sources) {
  QuantizationConfig config = ReadPacked(sources, WeightFormat::kAwq);
  config.asymmetric = true;
  const JsonField layout = FindUndisputed(sources, {"version", "format", "checkpoint_format"});
  if (layout.is_set() && Word(layout) != "gemm") {
    layout.RefuseValue("Weft reads AWQ's GEMM layout; save the model in that one");
  }
  if (const JsonField packer = Find(sources, {"backend"}); Word(packer) == "llm-awq") {
    packer.RefuseValue("Weft reads AWQ as AutoAWQ packs it; save the model in its GEMM layout");
  }
  return config;
}

// AutoRound chooses the codes in its own way, and packs them in the others' layouts.
QuantizationConfig ReadAutoRound(const Sources& sources) {
  const JsonField packing = FindUndisputed(sources, {"packing_format"});
  const std::string name = Word(packing);
  if (name == "auto_round:auto_awq" || name == "auto_round:awq") return ReadAwq(sources);
  QuantizationConfig config = ReadGptq(sources);
  if (name == "auto_round" || name == "auto_round:gptqmodel") {
    config.zeros = GptqZeros::kPlain;
  } else if (name != "auto_round:auto_gptq" && name != "auto_round:gptq") {
    packing.RefuseValue(
        "of AutoRound's packings Weft reads auto_round, auto_round:auto_gptq and "
        "auto_round:auto_awq; save the model in one of those");
  }
  return config;
}

QuantizationConfig ReadCompressedTensors(const Sources& sources) {
  QuantizationConfig config{.format = WeightFormat::kCompressedTensors};
  const auto require_packed = [](const JsonField& format) {
    if (Word(format) == "pack-quantized") return;
    format.RefuseValue(absl::StrCat(
        "of compressed-tensors Weft reads only pack-quantized (W4A16, W8A16), not FP8 or W8A8",
        kRemedy));
  };
  require_packed(Find(sources, {"format"}));
  if (const JsonField sparse = Find(sources, {"sparsity_config"})["format"];
      sparse.is_set() && Word(sparse) != "dense") {
    sparse.RefuseValue("Weft does not read sparse layouts; save the model dense");
  }
  const JsonField groups = Find(sources, {"config_groups"});
  config.asymmetric = config.act_order = !groups.is_empty();
  for (const JsonField& group : groups.members()) {
    RefuseOtherArithmetic(group);
    if (group["format"].is_set()) require_packed(group["format"]);
    const JsonField weights = group["weights"];
    RefuseFloatCodes(weights["type"]);
    if (const JsonField strategy = weights["strategy"];
        strategy.is_set() && Word(strategy) != "group" && Word(strategy) != "channel") {
      strategy.RefuseValue("Weft reads the strategies group and channel");
    }
    config.bits = ReadWidth(weights["num_bits"], config.format);
    AddGroupSize(weights["group_size"], config.group_sizes);
    const JsonField order = weights["actorder"];
    config.act_order &=
        order.is_text() ? Word(order) == "group" || Word(order) == "dynamic" : order.Or(false);
    config.asymmetric &= !weights["symmetric"].Or(true);
  }
  return config;
}

// The first files of AutoGPTQ and AutoAWQ name no method, but have keys that only they write. So do
// those of other tools, which must not be taken for them. Empty after a refusal.
std::string GuessMethod(const Sources& sources, bool has_own_file) {
  if (FindWidth(sources).is_set()) {
    if (Find(sources, {"zero_point", "version"}).is_set()) return "awq";
    const Spellings of_gptq = {"desc_act", "damp_percent", "true_sequential", "checkpoint_format"};
    if (has_own_file || Find(sources, of_gptq).is_set()) return "gptq";
  }
  const auto refuse = [&](Spellings keys, const char* tool) {
    if (const JsonField sign = Find(sources, keys); sign.is_set()) {
      sign.RefuseValue(absl::StrCat("Weft does not read the checkpoints of ", tool, kRemedy));
    }
  };
  refuse({"quant_algo", "producer"}, "ModelOpt");
  refuse({"load_in_4bit", "load_in_8bit"}, "bitsandbytes");
  sources.front()["quant_method"].RefuseValue(
      absl::StrCat("the other settings are not those of AutoGPTQ or AutoAWQ", kRemedy));
  return "";
}

QuantizationConfig Interpret(const Sources& sources, bool has_own_file) {
  const JsonField method = FindUndisputed(sources, {"quant_method", "method"});
  const std::string name = method.is_set() ? Word(method) : GuessMethod(sources, has_own_file);
  QuantizationConfig config;
  if (name == "gptq") {
    config = ReadGptq(sources);
  } else if (name == "awq") {
    config = ReadAwq(sources);
  } else if (name == "auto-round") {
    config = ReadAutoRound(sources);
  } else if (name == "compressed-tensors") {
    config = ReadCompressedTensors(sources);
  } else {
    const bool fp8 = name.find("fp8") != std::string::npos;
    method.RefuseValue(
        absl::StrCat("Weft does not read ", fp8 ? "FP8 weights" : "that format", kRemedy));
  }
  for (const JsonField& source : sources) RefuseOtherArithmetic(source);
  return config;
}

// MLX has a key of its own, which it copies to quantization_config.
void RefuseMlx(const JsonField& model) {
  const JsonField mlx = model["quantization"];
  if (mlx.is_object() && mlx["bits"].is_set() &&
      !model["quantization_config"]["quant_method"].is_set()) {
    mlx.RefuseValue(absl::StrCat("Weft does not read the checkpoints of MLX", kRemedy));
  }
}

}  // namespace

std::string NameOf(WeightFormat format) {
  constexpr std::array kNames = {"float", "GPTQ", "AWQ", "compressed-tensors"};
  return kNames[static_cast<size_t>(format)];
}

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder) {
  WEFT_ASSIGN_OR_RETURN(const JsonField model, JsonField::Load(folder / "config.json"));
  RefuseMlx(model);
  Sources sources = {model["quantization_config"], model["compression_config"]};
  bool has_own_file = false;
  for (const char* name : kQuantizationFiles) {
    WEFT_ASSIGN_OR_RETURN(const JsonField file, JsonField::LoadIfPresent(folder / name));
    has_own_file |= FindWidth({file}).is_set();
    sources.push_back(file);
  }
  std::erase_if(sources, [](const JsonField& source) { return source.is_empty(); });
  QuantizationConfig config =
      sources.empty() ? QuantizationConfig() : Interpret(sources, has_own_file);
  WEFT_RETURN_IF_ERROR(model.status());
  for (const JsonField& source : sources) WEFT_RETURN_IF_ERROR(source.status());
  return config;
}

}  // namespace weft
