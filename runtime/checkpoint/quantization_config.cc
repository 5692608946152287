#include "runtime/checkpoint/quantization_config.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/checkpoint/settings/settings.h"

namespace weft {
namespace settings {
namespace {

struct Method {
  const char* name;
  Read* read;
};

constexpr Method kMethods[] = {{"auto-round", ReadAutoRound},
                               {"awq", ReadAwq},
                               {"compressed-tensors", ReadCompressedTensors},
                               {"fp8", ReadFp8},
                               {"gptq", ReadGptq},
                               {"modelopt", ReadModelOpt},
                               {"modelopt_fp4", ReadModelOpt},
                               {"mxfp4", ReadMxFp4}};

// The first files of AutoGPTQ, AutoAWQ and ModelOpt name no method, but have keys that only they
// write. So do those of other tools, which must not be taken for them. Empty after a refusal.
std::string GuessMethod(const Sources& sources, bool has_own_file) {
  if (Find(sources, {"quant_algo"}).is_set()) return "modelopt";
  if (FindWidth(sources).is_set()) {
    if (Find(sources, {"zero_point", "version"}).is_set()) return "awq";
    const Spellings of_gptq = {"desc_act", "damp_percent", "true_sequential", "checkpoint_format"};
    if (has_own_file || Find(sources, of_gptq).is_set()) return "gptq";
  }
  if (const JsonField sign = Find(sources, {"load_in_4bit", "load_in_8bit"}); sign.is_set()) {
    sign.RefuseValue(absl::StrCat("Weft does not read the checkpoints of bitsandbytes", kRemedy));
  }
  sources.front()["quant_method"].RefuseValue(
      absl::StrCat("the other settings are not those of AutoGPTQ or AutoAWQ", kRemedy));
  return "";
}

QuantizationConfig Interpret(const Sources& sources, bool has_own_file) {
  const JsonField method = FindUndisputed(sources, {"quant_method", "method"});
  const std::string name = method.is_set() ? Word(method) : GuessMethod(sources, has_own_file);
  for (const JsonField& source : sources) RefuseOtherArithmetic(source);
  for (const Method& known : kMethods) {
    if (name == known.name) return known.read(sources);
  }
  method.RefuseValue(absl::StrCat("Weft does not read that format", kRemedy));
  return {};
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
}  // namespace settings

std::string NameOf(WeightFormat format) {
  constexpr std::array kNames = {"float", "GPTQ", "AWQ",   "compressed-tensors",
                                 "GGUF",  "FP8",  "MXFP4", "NVFP4"};
  return kNames[static_cast<size_t>(format)];
}

bool QuantizationConfig::Names(WeightFormat other) const {
  return other == format || std::ranges::count(schemes, other, &Scheme::format) > 0;
}

const Scheme* QuantizationConfig::SchemeOf(std::string_view module) const {
  if (float_modules.Match(module)) return nullptr;
  const Scheme* for_the_rest = nullptr;
  for (const Scheme& scheme : schemes) {
    if (scheme.modules && scheme.modules->Match(module)) return &scheme;
    if (!scheme.modules && for_the_rest == nullptr) for_the_rest = &scheme;
  }
  return for_the_rest;
}

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder) {
  if (gguf::IsFile(folder)) return QuantizationConfig();
  WEFT_ASSIGN_OR_RETURN(const JsonField model, JsonField::Load(folder / "config.json"));
  settings::RefuseMlx(model);
  settings::Sources sources = {model["quantization_config"], model["compression_config"],
                               model["text_config"]["quantization_config"]};
  bool has_own_file = false;
  for (const char* name : kQuantizationFiles) {
    WEFT_ASSIGN_OR_RETURN(const JsonField file, JsonField::LoadIfPresent(folder / name));
    has_own_file |= settings::FindWidth({file}).is_set();
    sources.push_back(file["quantization"].is_object() ? file["quantization"] : file);
  }
  std::erase_if(sources, [](const JsonField& source) { return source.is_empty(); });
  QuantizationConfig config =
      sources.empty() ? QuantizationConfig() : settings::Interpret(sources, has_own_file);
  WEFT_RETURN_IF_ERROR(model.status());
  for (const JsonField& source : sources) WEFT_RETURN_IF_ERROR(source.status());
  return config;
}

}  // namespace weft
