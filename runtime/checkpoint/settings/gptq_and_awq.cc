// The settings of AutoGPTQ, GPTQModel, AutoAWQ and AutoRound.
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/checkpoint/settings/settings.h"

namespace weft::settings {
namespace {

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
  RequireOneOf(type, {"int", "int_sym", "int_asym"},
               "Weft reads this tool's integer codes only; export floats as compressed-tensors");
}

// Its name is an expression after GPTQModel's "+:", which is optional, or "-:" for a float module.
void ReadOverride(const JsonField& module, QuantizationConfig& config) {
  std::string expression(module.name());
  const bool is_float = expression.starts_with("-:") || module["bits"].Or(0) >= 16;
  if (expression.starts_with("-:") || expression.starts_with("+:")) expression.erase(0, 2);
  if (is_float) return config.float_modules.AddExpression(expression);

  Scheme scheme = config.schemes.front();
  scheme.modules.emplace().AddExpression(expression);
  if (module["bits"].is_set()) scheme.bits = ReadWidth(module["bits"], config.format);
  if (module["group_size"].is_set()) {
    scheme.block.inputs = ReadGroupSize(module["group_size"]);
    if (scheme.block.inputs != Block::kWhole) config.module_group_sizes.insert(scheme.block.inputs);
  }
  RefuseFloatCodes(module["data_type"]);
  RefuseOtherArithmetic(module);
  config.schemes.push_back(std::move(scheme));
}

// What GPTQ and AWQ spell alike.
QuantizationConfig ReadPacked(const Sources& sources, WeightFormat format) {
  QuantizationConfig config{.format = format, .bits = ReadWidth(FindWidth(sources), format)};
  const int group_size = ReadGroupSize(Find(sources, {"group_size", "q_group_size"}));
  if (group_size != Block::kWhole) config.group_sizes = {group_size};
  config.schemes = {{.format = format, .bits = config.bits, .block = {1, group_size}}};
  AddModules(Find(sources, {"modules_to_not_convert"}), config.float_modules);
  Find(sources, {"model_file_base_name"}).Read(config.file_stem);
  RefuseFloatCodes(Find(sources, {"data_type"}));
  for (const JsonField& module : ModuleOverrides(sources)) ReadOverride(module, config);
  return config;
}

}  // namespace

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

}  // namespace weft::settings
