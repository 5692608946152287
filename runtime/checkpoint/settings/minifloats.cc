// The methods fp8 and mxfp4 of transformers and vLLM, and NVIDIA's ModelOpt. What they say of
// activations and of the KV cache does not matter: those stay as they are.
#include <algorithm>

#include "runtime/checkpoint/settings/settings.h"

namespace weft::settings {
namespace {

QuantizationConfig ConfigOf(const Sources& sources, WeightFormat format) {
  QuantizationConfig config{.format = format, .schemes = {MinifloatScheme(format)}};
  for (const char* key :
       {"modules_to_not_convert", "ignored_layers", "exclude_modules", "ignore"}) {
    AddModules(Find(sources, {key}), config.float_modules);
  }
  return config;
}

// `settings` are those of the whole model, or of one module.
WeightFormat ReadAlgorithm(const JsonField& algorithm, const Sources& settings) {
  const std::string name = Word(algorithm);
  if (name == "nvfp4" || name == "w4a16_nvfp4") {
    const JsonField group_size = Find(settings, {"group_size"});
    if (group_size.Or(16) != 16) group_size.RefuseValue("NVFP4 has groups of 16");
    return WeightFormat::kNvFp4;
  }
  if (name != "fp8" && name != "fp8_per_channel_per_token") {
    algorithm.RefuseValue(
        "of ModelOpt's algorithms Weft reads FP8, FP8_PER_CHANNEL_PER_TOKEN, NVFP4, W4A16_NVFP4 "
        "and mixtures of those; quantize the model with one of them");
  }
  return WeightFormat::kFp8;
}

}  // namespace

QuantizationConfig ReadFp8(const Sources& sources) {
  QuantizationConfig config = ConfigOf(sources, WeightFormat::kFp8);
  const JsonField block = Find(sources, {"weight_block_size"});
  config.schemes[0].block = block.is_set() ? ReadFp8Block(block) : Block{.outputs = Block::kWhole};
  RequireOneOf(Find(sources, {"fmt"}), {"e4m3"}, "Weft reads FP8 as e4m3");
  RequireOneOf(Find(sources, {"scale_fmt"}), {"float", "ue8m0"},
               "Weft reads scales as float or ue8m0");
  RequireOneOf(Find(sources, {"expert_dtype"}), {"fp8"}, "Weft reads this method's experts as fp8");
  for (const JsonField& source : sources) {
    RefuseFeature(source, {"modules_to_convert"}, "embedding tables in FP8");
  }
  return config;
}

QuantizationConfig ReadMxFp4(const Sources& sources) {
  QuantizationConfig config = ConfigOf(sources, WeightFormat::kMxFp4);
  config.schemes[0].modules.emplace().AddName("experts");
  return config;
}

QuantizationConfig ReadModelOpt(const Sources& sources) {
  for (const JsonField& source : sources) {
    RefuseFeature(source, {"pre_quant_scale", "has_zero_point"}, "ModelOpt's variants of AWQ");
  }
  const JsonField algorithm = FindUndisputed(sources, {"quant_algo"});
  const JsonField modules = Find(sources, {"quantized_layers"});
  if (Word(algorithm) != "mixed_precision" || modules.is_empty()) {
    QuantizationConfig config = ConfigOf(sources, ReadAlgorithm(algorithm, sources));
    if (Word(algorithm) == "fp8") config.schemes[0].block.outputs = Block::kWhole;
    return config;
  }
  QuantizationConfig config;
  for (const JsonField& module : modules.members()) {
    const WeightFormat format = ReadAlgorithm(module["quant_algo"], {module});
    if (!config.Names(format)) {
      config.schemes.push_back(MinifloatScheme(format));
      config.schemes.back().modules.emplace();
      config.format = config.schemes.front().format;
    }
    const auto scheme = std::ranges::find(config.schemes, format, &Scheme::format);
    scheme->modules->AddName(std::string(module.name()));
  }
  return config;
}

}  // namespace weft::settings
