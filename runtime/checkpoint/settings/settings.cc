#include "runtime/checkpoint/settings/settings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace weft::settings {

std::string Word(const JsonField& setting) {
  return absl::AsciiStrToLower(setting.Or(std::string()));
}

void RequireOneOf(const JsonField& setting, Spellings words, const std::string& objection) {
  if (setting.is_set() && std::ranges::count(words, Word(setting)) == 0) {
    setting.RefuseValue(objection);
  }
}

JsonField Find(const Sources& sources, Spellings spellings) {
  for (const JsonField& source : sources) {
    for (const char* key : spellings) {
      if (source[key].is_set()) return source[key];
    }
  }
  return sources.front()[*spellings.begin()];
}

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

int ReadGroupSize(const JsonField& setting) {
  const int size = setting.Integer(-1, kLargestGroup).value_or(-1);
  return size > 0 ? size : Block::kWhole;
}

Block ReadFp8Block(const JsonField& setting) {
  if (setting.size() != 2) {
    setting.RefuseValue("it must give a block's outputs and inputs");
    return {};
  }
  const Block block = {setting.item(0).Size(kLargestGroup), setting.item(1).Size(kLargestGroup)};
  if (block.inputs % 32 != 0) setting.item(1).RefuseValue("it must be a multiple of 32");
  return block;
}

void AddModules(const JsonField& list, ModulePatterns& modules) {
  for (const std::string& pattern : list.OneOrMany<std::string>()) {
    if (pattern.starts_with("re:")) {
      modules.AddExpression(pattern.substr(3));
    } else {
      modules.AddName(pattern);
    }
  }
}

Scheme MinifloatScheme(WeightFormat format) {
  if (format == WeightFormat::kFp8) return {.format = format, .bits = 8};
  return {.format = format, .bits = 4, .block = {1, format == WeightFormat::kMxFp4 ? 32 : 16}};
}

void RefuseFeature(const JsonField& settings, Spellings keys, const char* feature) {
  for (const char* key : keys) {
    const JsonField setting = settings[key];
    if (setting.is_flag() ? !setting.Or(false) : setting.is_empty()) continue;
    setting.RefuseValue(
        absl::StrCat("Weft does not implement ", feature, "; quantize the model without that"));
  }
}

void RefuseOtherArithmetic(const JsonField& settings) {
  RefuseFeature(
      settings,
      {"activation", "input_activations", "output_activations", "attention_input_activations",
       "static_attention_dtype"},
      "quantized activations with integer weights, only weight-only schemes such as W4A16");
  RefuseFeature(settings, {"static_kv_dtype"}, "a checkpoint's own type for the KV cache");
  RefuseFeature(
      settings,
      {"rotation", "rotation_config", "rotation_configs", "spinquant_config", "transform_config"},
      "rotated activations");
  RefuseFeature(settings, {"adapter"}, "adapters");
  RefuseFeature(settings, {"super_bits", "super_group_size"}, "quantized scales");
  RefuseFeature(settings, {"moe_sparsity_config"}, "sparse experts");
  if (settings["act_bits"].Or(16) < 16) {
    settings["act_bits"].RefuseValue("Weft reads only weight-only schemes such as W4A16");
  }
  if (const JsonField words = settings["pack_dtype"]; words.is_set() && Word(words) != "int32") {
    words.RefuseValue("Weft reads codes packed in int32; save the model so");
  }
}

}  // namespace weft::settings
