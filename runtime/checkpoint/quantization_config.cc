#include "runtime/checkpoint/quantization_config.h"

#include <array>
#include <initializer_list>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/settings.h"

namespace weft {
namespace {

constexpr int kLargestGroup = 1 << 24;
constexpr const char* kRemedy = "; use a GPTQ, AWQ, compressed-tensors or float checkpoint";

// Where one setting was found.
struct Setting {
  const Settings* source = nullptr;
  const char* key = "";

  std::optional<bool> Flag() const { return source->Flag(key); }
  std::string Word() const { return absl::AsciiStrToLower(source->Text(key).value_or("")); }
  bool present() const { return source->Has(key); }
  void Refuse(const std::string& objection) const { source->Refuse(key, objection); }
};

using Spellings = std::initializer_list<const char*>;

Setting Find(const Settings& source, Spellings spellings) {
  for (const char* key : spellings) {
    if (source.Has(key)) return {&source, key};
  }
  return {&source, *spellings.begin()};
}

Setting Find(const std::vector<Settings>& sources, Spellings spellings) {
  for (const Settings& source : sources) {
    if (const Setting setting = Find(source, spellings); setting.present()) return setting;
  }
  return Find(sources.front(), spellings);
}

// For a setting that the tensors cannot confirm, so that its sources and spellings must agree.
Setting FindUndisputed(const std::vector<Settings>& sources, Spellings spellings) {
  const Setting first = Find(sources, spellings);
  for (const Settings& source : sources) {
    for (const char* key : spellings) {
      const Setting other = {&source, key};
      if (!other.present() || other.Word() == first.Word()) continue;
      other.Refuse(absl::StrCat(first.key,
                                first.source == &source ? "" : " in another of the model's files",
                                " says ", Quoted(first.Word()), "; correct the one that is wrong"));
    }
  }
  return first;
}

void AddGroupSize(const Setting& setting, QuantizationConfig& config) {
  const int size = setting.source->Integer(setting.key, -1, kLargestGroup).value_or(-1);
  if (size > 0) config.group_sizes.insert(size);
}

void ReadWidth(const Setting& setting, const std::set<int>& allowed, const std::string& in_words,
               QuantizationConfig& config) {
  config.bits = setting.source->Integer(setting.key, 1, 32).value_or(4);
  if (!allowed.contains(config.bits)) {
    setting.Refuse(absl::StrCat("Weft reads ", NameOf(config.format), " of ", in_words, " bits"));
  }
}

// From an entry such as "gptqmodel:5.4.2".
std::optional<int> GptqModelVersion(const std::vector<Settings>& sources) {
  for (const std::string& tool :
       Find(sources, {"meta"}).source->Object("meta").Texts("quantizer")) {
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

void ReadGptq(const std::vector<Settings>& sources, QuantizationConfig& config) {
  config.format = WeightFormat::kGptq;
  ReadWidth(Find(sources, {"bits", "w_bit", "wbits"}), {2, 3, 4, 8}, "2, 3, 4 or 8", config);
  config.act_order = Find(sources, {"desc_act"}).Flag().value_or(false) &&
                     !Find(sources, {"static_groups"}).Flag().value_or(false);
  const std::optional<bool> symmetric = Find(sources, {"sym"}).Flag();
  config.asymmetric = symmetric == false;
  config.all_symmetric =
      symmetric == true && Find(sources, {"dynamic"}).source->Object("dynamic").empty();

  const Setting layout = FindUndisputed(sources, {"format", "checkpoint_format"});
  if (layout.Word() == "gptq_v2") {
    config.zeros = GptqZeros::kPlain;
  } else if (layout.present() && layout.Word() != "gptq") {
    layout.Refuse("Weft reads the layouts gptq and gptq_v2; save the model in one of those");
  } else if (const std::optional<int> version = GptqModelVersion(sources)) {
    config.zeros = GptqZeros::kLessOneInWords;
    config.gptqmodel_version = *version;
  }
  if (const Setting marlin = Find(sources, {"is_marlin_format"}); marlin.Flag().value_or(false)) {
    marlin.Refuse("Weft does not read the Marlin layout; save the model in the gptq layout");
  }
}

void ReadAwq(const std::vector<Settings>& sources, QuantizationConfig& config) {
  config.format = WeightFormat::kAwq;
  config.asymmetric = true;
  ReadWidth(Find(sources, {"bits", "w_bit", "wbits"}), {4}, "4", config);
  const Setting layout = FindUndisputed(sources, {"version", "format", "checkpoint_format"});
  if (layout.present() && layout.Word() != "gemm") {
    layout.Refuse("Weft reads AWQ's GEMM layout; save the model in that one");
  }
  if (const Setting packer = Find(sources, {"backend"}); packer.Word() == "llm-awq") {
    packer.Refuse("Weft reads AWQ as AutoAWQ packs it; save the model in its GEMM layout");
  }
}

void ReadCommonToGptqAndAwq(const std::vector<Settings>& sources, QuantizationConfig& config) {
  AddGroupSize(Find(sources, {"group_size", "q_group_size"}), config);
  const Setting stem = Find(sources, {"model_file_base_name"});
  config.file_stem = stem.source->Text(stem.key).value_or("");
  if (const Setting words = Find(sources, {"pack_dtype"});
      words.present() && words.Word() != "int32") {
    words.Refuse("Weft reads codes packed in int32; save the model so");
  }
  if (const Setting rotation = Find(sources, {"rotation"}); rotation.present()) {
    rotation.Refuse("Weft does not rotate activations; quantize the model without it");
  }
  if (const Setting adapter = Find(sources, {"adapter"}); adapter.present()) {
    adapter.Refuse("Weft does not run adapters; quantize the model without one");
  }
}

void ReadCompressedTensors(const Settings& source, QuantizationConfig& config) {
  config.format = WeightFormat::kCompressedTensors;
  if (source.Text("format") != "pack-quantized") {
    source.Refuse("format", absl::StrCat("of compressed-tensors Weft reads only pack-quantized "
                                         "(W4A16, W8A16), not FP8 or W8A8",
                                         kRemedy));
  }
  for (const char* key : {"kv_cache_scheme", "transform_config"}) {
    if (!source.Object(key).empty()) {
      source.Refuse(key, "Weft does not implement it; quantize the model without it");
    }
  }
  if (const Settings sparsity = source.Object("sparsity_config");
      sparsity.Text("format").value_or("dense") != "dense") {
    sparsity.Refuse("format", "Weft does not read sparse layouts; save the model dense");
  }
  const Settings groups = source.Object("config_groups");
  config.asymmetric = config.act_order = !groups.empty();
  for (const std::string& name : groups.keys()) {
    const Settings group = groups.Object(name);
    for (const char* key : {"input_activations", "output_activations"}) {
      if (group.Has(key)) group.Refuse(key, "Weft reads only weight-only schemes (W4A16, W8A16)");
    }
    const Settings weights = group.Object("weights");
    if (weights.Text("type").value_or("int") != "int") {
      weights.Refuse("type", absl::StrCat("Weft does not read FP8 or FP4 weights", kRemedy));
    }
    if (const std::string strategy = weights.Text("strategy").value_or("group");
        strategy != "group" && strategy != "channel") {
      weights.Refuse("strategy", "Weft reads the strategies group and channel");
    }
    ReadWidth({&weights, "num_bits"}, {4, 8}, "4 or 8", config);
    AddGroupSize({&weights, "group_size"}, config);
    if (weights.IsText("actorder")) {
      config.act_order &=
          weights.Text("actorder") == "group" || weights.Text("actorder") == "dynamic";
    } else {
      config.act_order &= weights.Flag("actorder").value_or(false);
    }
    config.asymmetric &= !weights.Flag("symmetric").value_or(true);
  }
}

QuantizationConfig Interpret(const std::vector<Settings>& sources) {
  QuantizationConfig config;
  const Setting method = FindUndisputed(sources, {"quant_method", "method"});
  std::string name = method.Word();
  // The first files of AutoGPTQ and AutoAWQ name no method.
  if (name.empty()) name = Find(sources, {"zero_point", "version"}).present() ? "awq" : "gptq";
  if (name == "compressed-tensors") {
    ReadCompressedTensors(*method.source, config);
  } else if (name == "gptq" || name == "awq") {
    (name == "gptq" ? ReadGptq : ReadAwq)(sources, config);
    ReadCommonToGptqAndAwq(sources, config);
  } else {
    const bool fp8 = name.find("fp8") != std::string::npos;
    method.Refuse(
        absl::StrCat("Weft does not read ", fp8 ? "FP8 weights" : "that format", kRemedy));
  }
  return config;
}

}  // namespace

std::string NameOf(WeightFormat format) {
  constexpr std::array kNames = {"float", "GPTQ", "AWQ", "compressed-tensors"};
  return kNames[static_cast<size_t>(format)];
}

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder) {
  WEFT_ASSIGN_OR_RETURN(const Settings model, Settings::Read(folder / "config.json"));
  std::vector<Settings> sources = {model.Object("quantization_config"),
                                   model.Object("compression_config")};
  for (const char* name : {"quantize_config.json", "quant_config.json"}) {
    WEFT_ASSIGN_OR_RETURN(const Settings file, Settings::ReadIfPresent(folder / name));
    sources.push_back(file);
  }
  std::erase_if(sources, [](const Settings& source) { return source.empty(); });
  QuantizationConfig config = sources.empty() ? QuantizationConfig() : Interpret(sources);
  WEFT_RETURN_IF_ERROR(model.status());
  for (const Settings& source : sources) WEFT_RETURN_IF_ERROR(source.status());
  return config;
}

}  // namespace weft
