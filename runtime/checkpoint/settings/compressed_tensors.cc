// compressed-tensors gives each group of modules a scheme, which may have a format of its own.
#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/checkpoint/settings/settings.h"

namespace weft::settings {
namespace {

WeightFormat ReadFormat(const JsonField& setting) {
  const std::string name = Word(setting);
  if (name == "float-quantized" || name == "naive-quantized") return WeightFormat::kFp8;
  if (name == "mxfp4-pack-quantized") return WeightFormat::kMxFp4;
  if (name == "nvfp4-pack-quantized") return WeightFormat::kNvFp4;
  if (name != "pack-quantized") {
    setting.RefuseValue(
        "of compressed-tensors Weft reads pack-quantized, float-quantized, mxfp4-pack-quantized "
        "and nvfp4-pack-quantized; save the model in one of those");
  }
  return WeightFormat::kCompressedTensors;
}

bool HasActOrder(const JsonField& weights) {
  const JsonField order = weights["actorder"];
  return order.is_text() ? Word(order) == "group" || Word(order) == "dynamic" : order.Or(false);
}

Scheme ReadIntegers(const JsonField& group, QuantizationConfig& config) {
  RefuseOtherArithmetic(group);
  const JsonField weights = group["weights"];
  RequireOneOf(weights["type"], {"int"}, "pack-quantized holds integers");
  RequireOneOf(weights["strategy"], {"group", "channel"},
               "Weft reads integers with the strategies group and channel");
  config.bits = ReadWidth(weights["num_bits"], WeightFormat::kCompressedTensors);
  const int group_size = ReadGroupSize(weights["group_size"]);
  if (group_size != Block::kWhole) config.group_sizes.insert(group_size);
  config.act_order &= HasActOrder(weights);
  config.asymmetric &= !weights["symmetric"].Or(true);
  return {
      .format = WeightFormat::kCompressedTensors, .bits = config.bits, .block = {1, group_size}};
}

// What the group says of activations does not matter: they stay as they are.
Scheme ReadMinifloats(const JsonField& weights, WeightFormat format) {
  Scheme scheme = MinifloatScheme(format);
  const auto require = [&](const char* key, bool is_right, const std::string& what) {
    if (is_right) return;
    weights[key].RefuseValue(absl::StrCat("that format is ", NameOf(format), ", with ", what));
  };
  require("type", Word(weights["type"]) == "float", "float codes");
  require("num_bits", weights["num_bits"].Or(8) == scheme.bits, absl::StrCat(scheme.bits, " bits"));
  require("symmetric", weights["symmetric"].Or(true), "no zero points");
  require("actorder", !HasActOrder(weights), "groups of neighbours");
  RefuseFeature(weights, {"sub_block_structure", "scale_block_structure"}, "blocks within blocks");
  const int group_size = ReadGroupSize(weights["group_size"]);
  if (format != WeightFormat::kFp8) {
    require("group_size", group_size == scheme.block.inputs,
            absl::StrCat("groups of ", scheme.block.inputs));
    return scheme;
  }
  const JsonField strategy = weights["strategy"];
  RequireOneOf(strategy, {"tensor", "channel", "block"},
               "Weft reads FP8 with the strategies tensor, channel and block");
  if (Word(strategy) == "tensor") scheme.block.outputs = Block::kWhole;
  if (Word(strategy) == "block") scheme.block = ReadFp8Block(weights["block_structure"]);
  return scheme;
}

// Nothing if they name a class, such as Linear, and so any module.
std::optional<ModulePatterns> ReadTargets(const JsonField& targets) {
  const std::vector<std::string> names = targets.OneOrMany<std::string>();
  const auto is_class = [](const std::string& name) { return absl::ascii_isupper(name[0]); };
  if (names.empty() || std::ranges::any_of(names, is_class)) return std::nullopt;
  ModulePatterns modules;
  AddModules(targets, modules);
  return modules;
}

}  // namespace

QuantizationConfig ReadCompressedTensors(const Sources& sources) {
  QuantizationConfig config;
  const JsonField common_format = Find(sources, {"format"});
  const JsonField groups = Find(sources, {"config_groups"});
  // A dense file may quantize only its KV cache. A group with weights must name another format.
  const bool is_dense = Word(common_format) == "dense";
  if (!is_dense && (Word(common_format) != "mixed-precision" || groups.is_empty())) {
    config.format = ReadFormat(common_format);
  }
  RequireOneOf(Find(sources, {"sparsity_config"})["format"], {"dense"},
               "Weft does not read sparse layouts; save the model dense");
  AddModules(Find(sources, {"ignore"}), config.float_modules);

  config.asymmetric = config.act_order = true;  // Until a group of integers says otherwise.
  for (const JsonField& group : groups.members()) {
    if (!group["weights"].is_set() && config.format != WeightFormat::kCompressedTensors) continue;
    const WeightFormat format =
        ReadFormat(group["format"].is_set() ? group["format"] : common_format);
    Scheme scheme = IsMinifloat(format) ? ReadMinifloats(group["weights"], format)
                                        : ReadIntegers(group, config);
    scheme.modules = ReadTargets(group["targets"]);
    config.schemes.push_back(std::move(scheme));
  }
  if (!config.schemes.empty()) config.format = config.schemes.front().format;
  if (config.schemes.empty() || !config.Names(WeightFormat::kCompressedTensors)) {
    config.asymmetric = config.act_order = false;
  }
  return config;
}

}  // namespace weft::settings
