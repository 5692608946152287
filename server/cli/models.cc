#include "server/cli/models.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/chat/chat_template.h"
#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/model/inspect.h"
#include "runtime/model/model_files.h"
#include "runtime/text/tokenizer.h"
#include "server/cli/progress.h"
#include "server/log/log.h"

namespace weft {
namespace {

// Calls `resolve` with options that show its progress and its warnings.
absl::StatusOr<ResolvedModel> ResolveInView(
    Progress& progress, HubOptions options,
    const std::function<absl::StatusOr<ResolvedModel>(const HubOptions&)>& resolve) {
  options.on_progress = [&](const DownloadProgress& bytes) {
    progress.Show(
        bytes.done_bytes, bytes.total_bytes,
        absl::StrFormat("%.1f of %.1f MB", bytes.done_bytes / 1e6, bytes.total_bytes / 1e6),
        {{"file", bytes.file},
         {"done_bytes", bytes.done_bytes},
         {"total_bytes", bytes.total_bytes}});
  };
  options.on_warning = [&](const std::string& warning) {
    progress.EndBar();
    Log(LogLevel::kWarning, warning);
  };
  absl::StatusOr<ResolvedModel> resolved = resolve(options);
  progress.EndBar();
  if (resolved.ok() && !resolved->commit.empty()) {
    Log(LogLevel::kInfo, "resolved", {{"model", resolved->name}, {"commit", resolved->commit}});
  }
  return resolved;
}

struct InspectOptions {
  std::string model;
  WeightOptions weights;
};

// A folder of metadata may lack these, so a problem is only reported.
void AddTextFacts(const std::filesystem::path& path, std::vector<ModelFact>& facts) {
  const auto unusable = [](const absl::Status& status) {
    return "unusable: " + std::string(status.message());
  };
  const auto tokenizer = Tokenizer::Load(path);
  facts.push_back({"tokenizer", tokenizer.ok() ? absl::StrFormat("%d tokens", (*tokenizer)->size())
                                               : unusable(tokenizer.status())});
  const auto chat = ChatTemplate::Load(path, std::nullopt);
  const absl::Status status = chat.ok() ? (*chat)->status() : chat.status();
  facts.push_back({"chat template", status.ok() ? "found" : unusable(status)});
}

absl::Status PrintFacts(const InspectOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const ResolvedModel model,
                        FetchModel(options.model, {.skip_weights = true}));
  WEFT_ASSIGN_OR_RETURN(std::vector<ModelFact> facts, Inspect(model.path, options.weights));
  AddTextFacts(model.path, facts);
  int width = 0;
  for (const ModelFact& fact : facts) width = std::max<int>(width, fact.label.size());
  for (const ModelFact& fact : facts) absl::PrintF("%-*s  %s\n", width, fact.label, fact.value);
  return absl::OkStatus();
}

// Whether all but the weights could be served. A model without a chat template can be.
absl::Status CheckSettings(const std::filesystem::path& path) {
  WEFT_RETURN_IF_ERROR(CheckModelConfig(path));
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Tokenizer> tokenizer, Tokenizer::Load(path));
  return ReadGenerationDefaults(path, tokenizer->size()).status();
}

struct PullOptions {
  std::string model;
  bool is_adapter = false;
};

absl::Status Pull(const PullOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const ResolvedModel model,
                        options.is_adapter ? FetchAdapter(options.model, /*allow_bar=*/true)
                                           : FetchModel(options.model, {}));
  // Weights that were already in the cache have not been judged.
  if (!options.is_adapter && !model.commit.empty()) WEFT_RETURN_IF_ERROR(CheckSettings(model.path));
  absl::PrintF("%s\n", model.path.string());
  return absl::OkStatus();
}

}  // namespace

Flag ModelArgument(std::string& model) {
  return {"MODEL", "", "A folder, a GGUF file, or a hub name[:quantization][@revision]",
          Store(model, ParseText), Occurs::kRequired};
}

Flag QuantizeFlag(WeightOptions& options) {
  return OneOf("--quantize", "Quantize a float checkpoint as it loads [auto: serve it as stored]",
               options.quantize,
               {{"auto", Quantize::kNone},
                {"none", Quantize::kNone},
                {"int8", Quantize::kInt8},
                {"int4", Quantize::kInt4}});
}

Flag HeadDTypeFlag(WeightOptions& options) {
  return OneOf(
      "--head-dtype", "The output layer [auto: as stored, or int8 with --quantize]",
      options.head_dtype,
      {{"auto", HeadDType::kAuto}, {"float", HeadDType::kFloat}, {"int8", HeadDType::kInt8}});
}

absl::StatusOr<ResolvedModel> FetchModel(const std::string& model, const FetchOptions& fetch) {
  Progress progress("downloading", fetch.allow_bar);
  HubOptions options = HubOptions::FromEnvironment();
  options.skip_weights = fetch.skip_weights;
  options.check_settings = [&](const std::filesystem::path& folder, int64_t weight_bytes) {
    progress.EndBar();
    WEFT_RETURN_IF_ERROR(CheckSettings(folder));
    return fetch.check_size ? fetch.check_size(folder, weight_bytes) : absl::OkStatus();
  };
  return ResolveInView(progress, options, std::bind_front(ResolveModel, model));
}

absl::StatusOr<ResolvedModel> FetchAdapter(const std::string& adapter, bool allow_bar) {
  Progress progress("downloading", allow_bar);
  return ResolveInView(progress, HubOptions::FromEnvironment(),
                       std::bind_front(ResolveAdapter, adapter));
}

Command InspectCommand() {
  const auto options = std::make_shared<InspectOptions>();
  return {.name = "inspect",
          .summary = "Show a model's architecture, quantization and the memory it needs",
          .examples = "  weft inspect HuggingFaceTB/SmolLM2-135M-Instruct --quantize int4",
          .flags = {ModelArgument(options->model), QuantizeFlag(options->weights),
                    HeadDTypeFlag(options->weights)},
          .run = [options] { return PrintFacts(*options); }};
}

Command PullCommand() {
  const auto options = std::make_shared<PullOptions>();
  return {.name = "pull",
          .summary = "Download a model and print its path (exit code 69: hub out of reach)",
          .examples = "  weft pull HuggingFaceTB/SmolLM2-135M-Instruct",
          .flags = {ModelArgument(options->model),
                    {"--is-adapter", "", "MODEL is a LoRA adapter",
                     Store(options->is_adapter, ParseSwitch)}},
          .run = [options] { return Pull(*options); }};
}

}  // namespace weft
