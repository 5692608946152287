#include "runtime/checkpoint/peft.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/weights.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/name_expression.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/text_model.h"

namespace weft {
namespace {

constexpr size_t kMostConfigBytes = 1 << 20;
constexpr size_t kMostPatterns = 4096;
constexpr double kLargestAlpha = 1e9;

// A setting that patterns may override for some modules. The first that matches wins.
class ModuleSetting {
 public:
  ModuleSetting(JsonField usual, const JsonField& patterns) : usual_(std::move(usual)) {
    for (const JsonField& member : patterns.members()) {
      const auto expression =
          NameExpression::Compile(absl::StrCat(R"((.*\.)?()", std::string(member.name()), ")$"));
      if (!expression) member.Refuse("is not a regular expression");
      if (overrides_.size() == kMostPatterns) {
        patterns.Refuse(absl::StrCat("has more than ", kMostPatterns, " entries"));
      }
      if (!patterns.status().ok()) return;
      overrides_.emplace_back(*expression, member);
    }
  }

  const JsonField& For(const std::string& module) const {
    for (const auto& [expression, value] : overrides_) {
      const std::optional<bool> matches = expression.Matches(module);
      if (!matches) value.Refuse("is an expression that takes too long to match");
      if (matches.value_or(true)) return value;
    }
    return usual_;
  }

 private:
  JsonField usual_;
  std::vector<std::pair<NameExpression, JsonField>> overrides_;
};

// peft names its variants use_* and *_config, so one that is newer than this code is refused too.
bool ChangesTheArithmetic(const std::string& setting) {
  static const std::set<std::string> kKnown = {
      "alora_invocation_tokens", "layer_replication", "lora_bias",
      "modules_to_save",         "target_parameters", "trainable_token_indices"};
  static const std::set<std::string> kHarmless = {"eva_config", "megatron_config", "runtime_config",
                                                  "use_rslora"};
  if (kHarmless.contains(setting)) return false;
  return kKnown.contains(setting) || setting.starts_with("use_") || setting.ends_with("_config");
}

void RefuseVariants(const JsonField& config) {
  if (config["peft_type"].Required<std::string>() != "LORA") {
    config["peft_type"].RefuseValue("Weft runs only LORA");
  }
  for (const std::string& name : config.names()) {
    if (ChangesTheArithmetic(name) && !config[name].is_neutral(0)) {
      config[name].Refuse("is set, but Weft runs only plain LoRA on linear layers");
    }
  }
  if (config["bias"].Or<std::string>("none") != "none") {
    config["bias"].RefuseValue("Weft does not take an adapter's biases");
  }
  const JsonField start = config["init_lora_weights"];
  const std::set<std::string> leave_the_base = {"eva", "gaussian", "orthogonal"};
  if (start.is_text() && !leave_the_base.contains(start.Or(std::string()))) {
    start.RefuseValue("that changes the base model; have peft convert it to plain LoRA");
  }
}

absl::StatusOr<JsonField> ReadPeftConfig(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) return absl::InvalidArgumentError(path.string() + ": " + error.message());
  if (bytes > kMostConfigBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " has ", bytes, " bytes; the limit is ", kMostConfigBytes));
  }
  WEFT_ASSIGN_OR_RETURN(JsonField config, JsonField::Load(path));
  RefuseVariants(config);
  WEFT_RETURN_IF_ERROR(config.status());
  return config;
}

// By the modules' names in the model that peft wrapped.
absl::StatusOr<std::map<std::string, PeftModule>> PairTensors(const TensorFile& file) {
  std::map<std::string, PeftModule> modules;
  for (const StoredTensor& tensor : file.tensors()) {
    absl::string_view module = absl::StripPrefix(tensor.name, "base_model.model.");
    if (!NameInTextModel(std::string(module))) continue;
    const bool is_down = absl::ConsumeSuffix(&module, ".lora_A.weight");
    if (!is_down && !absl::ConsumeSuffix(&module, ".lora_B.weight")) {
      return tensor.Error(
          "is not the lora_A or lora_B of a linear layer, which is all that Weft "
          "takes from an adapter");
    }
    if (!tensor.float_type() || tensor.shape.size() != 2) {
      return tensor.Error("is not a matrix of F32, F16 or BF16");
    }
    PeftModule& pair = modules[std::string(module)];
    if (std::exchange(is_down ? pair.down : pair.up, &tensor)) return tensor.Error("comes twice");
  }
  for (const auto& [name, pair] : modules) {
    if (pair.down == nullptr) return pair.up->Error("has no lora_A");
    if (pair.up == nullptr) return pair.down->Error("has no lora_B");
  }
  if (modules.empty()) return absl::InvalidArgumentError(file.path() + ": it adapts no layer");
  return modules;
}

}  // namespace

absl::StatusOr<PeftAdapter> PeftAdapter::Open(const PeftFiles& files) {
  WEFT_ASSIGN_OR_RETURN(const JsonField config, ReadPeftConfig(files.config));
  PeftAdapter adapter;
  WEFT_ASSIGN_OR_RETURN(adapter.file, OpenSafetensors(files.weights));
  WEFT_ASSIGN_OR_RETURN(auto stored, PairTensors(*adapter.file));

  constexpr int kDefault = 8;  // Of both the rank and alpha.
  const ModuleSetting ranks(config["r"], config["rank_pattern"]);
  const ModuleSetting alphas(config["lora_alpha"], config["alpha_pattern"]);
  const bool is_rank_stabilized = config["use_rslora"].Or(false);
  adapter.dtype = *stored.begin()->second.down->float_type();
  for (auto& [name, module] : stored) {
    module.rank = ranks.For(name).Integer(1, LowRankTerm::kMostRank).value_or(kDefault);
    const double alpha = alphas.For(name).Number(-kLargestAlpha, kLargestAlpha).value_or(kDefault);
    WEFT_RETURN_IF_ERROR(config.status());
    module.scale = alpha / (is_rank_stabilized ? std::sqrt(module.rank) : module.rank);
    for (const auto& [tensor, axis] : {std::pair{module.down, 0}, {module.up, 1}}) {
      if (tensor->shape[axis] != module.rank) {
        return tensor->Error(absl::StrCat("has the rank ", tensor->shape[axis], ", but ",
                                          PeftFiles::kNames[0], " says ", module.rank));
      }
      if (tensor->float_type() != adapter.dtype) adapter.dtype = DType::kF32;
    }
    if (!adapter.modules.try_emplace(NameInTextModel(name).value_or(name), module).second) {
      return module.down->Error("comes twice");
    }
  }
  return adapter;
}

size_t PeftAdapter::values() const {
  size_t count = 0;
  for (const auto& [name, module] : modules) {
    count += module.rank * (module.down->shape[1] + module.up->shape[0]);
  }
  return count;
}

int PeftAdapter::highest_rank() const {
  int rank = 0;
  for (const auto& [name, module] : modules) rank = std::max(rank, module.rank);
  return rank;
}

}  // namespace weft
