#include "runtime/model/inspect.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "runtime/base/status.h"
#include "runtime/model/cache_plan.h"
#include "runtime/model/families/families.h"
#include "runtime/model/memory.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

double CountWeights(const std::vector<StoredLinear>& layers) {
  double count = 0;
  for (const StoredLinear& layer : layers)
    count += 1.0 * layer.count() * layer.inputs * layer.kept_outputs();
  return count;
}

// Of the experts that a token does not choose.
double CountIdleWeights(const Inventory& inventory) {
  double count = 0;
  for (const ExpertsSpec& spec : inventory.experts) {
    count += 3.0 * spec.inputs * spec.width * (spec.experts - spec.routing.chosen);
  }
  return count;
}

// Of the layers that are multiplied twice, as where the keys' weights also give the values.
double CountRepeatedWeights(const Inventory& inventory) {
  std::set<std::string> seen;
  double count = 0;
  for (const ProjectionSpec& spec : inventory.projections) {
    for (const LinearSpec& part : spec.parts) {
      if (part.selection.runs == 0 && !seen.insert(part.module).second)
        count += 1.0 * spec.inputs * part.outputs;
    }
  }
  return count;
}

std::string DescribeCount(double count) {
  return count >= 1e9 ? absl::StrFormat("%.2f billion", count / 1e9)
                      : absl::StrFormat("%.1f million", count / 1e6);
}

// Each thing that the layers say, once, and how many say it if not all do.
void AddLayerFacts(const Blueprint& model, std::vector<ModelFact>& facts) {
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const auto& [label, value] : model.inventory.facts) ++counts[{label, value}];
  for (const auto& [fact, count] : counts) {
    facts.push_back({fact.first, fact.second});
    if (count == model.config.layers) continue;
    absl::StrAppend(&facts.back().value, " (", count, count == 1 ? " layer)" : " layers)");
  }
}

// What a sequence holds of the pool, with the room that its pages leave empty.
std::string DescribeKvCache(const Blueprint& model) {
  const int context = model.config.context;
  const CachePlan plan = PlanCache(model.inventory, context, {});
  const CacheLayout& layout = plan.layout;
  const auto bytes_of = [&](int64_t pages) { return DescribeBytes(pages * plan.page_bytes); };
  const int64_t whole_tables = std::ranges::count(layout.tables, 0);
  const int64_t pages = layout.PagesAt(context);
  const int64_t in_windows =
      pages - whole_tables * CeilDiv(context, kPageTokens) - layout.state_pages;
  std::string text = absl::StrCat(whole_tables * plan.page_bytes / kPageTokens, " bytes a token, ");
  if (in_windows > 0)
    absl::StrAppend(&text, "up to ", bytes_of(in_windows), " a sequence in windows, ");
  if (layout.state_pages > 0) {
    absl::StrAppend(&text, bytes_of(layout.state_pages), " a sequence of recurrent state, ");
  }
  return absl::StrCat(text, bytes_of(pages), " for one full context");
}

// With the default size of batch, and the full context.
std::string DescribeWorkspace(const Blueprint& model, const Traits& traits) {
  const BatchLimits limits = {.tokens = traits.batch_tokens, .context = model.config.context};
  return DescribeBytes(WorkspaceBytes(model, traits, limits));
}

std::string DescribeQuantization(const ModelLayout& layout, const QuantizationConfig& settings) {
  const auto in_blocks = [](const StoredLinear& layer) {
    return layer.format == WeightFormat::kGguf;
  };
  const bool quantized =
      settings.format != WeightFormat::kFloat || std::ranges::any_of(layout.body(), in_blocks);
  return absl::StrCat(quantized ? "" : "none: ", DescribeStoredBody(layout),
                      settings.asymmetric ? ", asymmetric" : "",
                      settings.act_order ? ", act-order" : "");
}

}  // namespace

absl::StatusOr<std::vector<ModelFact>> Inspect(const std::filesystem::path& path,
                                               const WeightOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Blueprint model, ReadBlueprint(path));
  const ModelConfig& config = model.config;
  WEFT_ASSIGN_OR_RETURN(const QuantizationConfig quantization, ReadQuantizationConfig(path));
  WEFT_ASSIGN_OR_RETURN(const GenerationDefaults generation,
                        ReadGenerationDefaults(path, config.vocabulary));
  const absl::StatusOr<ModelFiles> files = ModelFiles::Open(path, model);
  if (!files.ok() && !absl::IsNotFound(files.status())) return files.status();
  const ModelLayout layout = files.ok() ? *files->layout : AssumeLayout(model, quantization);

  const double multiplied = CountWeights(layout.body()) + CountWeights(layout.kept_floats()) +
                            CountWeights({layout.head});
  const double looked_up =
      CountWeights(layout.lookups) + (layout.embedding ? CountWeights({*layout.embedding}) : 0);
  const double work = multiplied - CountIdleWeights(model.inventory);

  std::vector<ModelFact> facts = {
      {"architecture", config.architecture},
      {"parameters", DescribeCount(multiplied + looked_up - CountRepeatedWeights(model.inventory))},
      {"layers", absl::StrCat(config.layers, ", hidden size ", config.hidden_size)}};
  AddLayerFacts(model, facts);
  facts.insert(
      facts.end(),
      {{"work", absl::StrCat(DescribeCount(work), " multiply-adds a token, and ",
                             model.inventory.work_per_key, " for each token that it attends to")},
       {"context", absl::StrCat(config.context, " tokens")},
       {"vocabulary", absl::StrCat(config.vocabulary, " tokens")},
       {"end of sequence", generation.eos_token_ids.empty()
                               ? "not given"
                               : absl::StrJoin(generation.eos_token_ids, ", ")},
       {"checkpoint", files.ok() ? files->checkpoint->source()
                                 : absl::StrCat("absent, so the rest is from the settings alone (",
                                                files.status().message(), ")")},
       {"quantization", DescribeQuantization(layout, quantization)}});
  for (const auto& [label, traits] : {std::pair("weights on the CPU", kCpuTraits),
                                      std::pair("weights on a GPU", CudaTraits(DType::kBF16))}) {
    WEFT_ASSIGN_OR_RETURN(const WeightPlan plan, PlanWeights(layout, options, traits));
    facts.push_back({label, absl::StrCat("about ", plan.DescribeSize(), ": ", plan.description)});
  }
  facts.push_back({"working memory",
                   absl::StrCat("about ", DescribeWorkspace(model, kCpuTraits), " on the CPU, ",
                                DescribeWorkspace(model, CudaTraits(DType::kBF16)), " on a GPU")});
  facts.push_back({"KV cache", DescribeKvCache(model)});
  return facts;
}

}  // namespace weft
