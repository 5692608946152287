#include "runtime/model/inspect.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

std::string DescribeParameters(const ModelLayout& layout) {
  std::vector<StoredLinear> layers = layout.body();
  layers.push_back(layout.head);
  if (layout.embedding) layers.push_back(*layout.embedding);
  double count = 0;
  for (const StoredLinear& layer : layers)
    count += static_cast<double>(layer.inputs) * layer.outputs;
  return count >= 1e9 ? absl::StrFormat("%.2f billion", count / 1e9)
                      : absl::StrFormat("%.1f million", count / 1e6);
}

std::string DescribeAttention(const ModelConfig& config) {
  const auto [query_heads, kv_heads, head_size] = config.attention;
  std::string text = absl::StrCat(query_heads, " query and ", kv_heads, " KV heads of ", head_size);
  if (const int window = std::ranges::max(config.windows); window > 0) {
    absl::StrAppend(&text, ", a window of ", window, " in ",
                    std::ranges::count(config.windows, window), " layers");
  }
  return text;
}

std::string DescribeKvCache(const ModelConfig& config) {
  const size_t bytes = KvCacheShape{.layers = config.layers,
                                    .kv_heads = config.attention.kv_heads,
                                    .head_size = config.attention.head_size}
                           .bytes_per_token();
  return absl::StrCat(bytes, " bytes a token, ", DescribeBytes(bytes * config.context),
                      " for one full context");
}

std::string DescribeQuantization(const ModelLayout& layout, const QuantizationConfig& settings) {
  const bool quantized = settings.format != WeightFormat::kFloat;
  return absl::StrCat(quantized ? "" : "none: ", DescribeStoredBody(layout),
                      settings.asymmetric ? ", asymmetric" : "",
                      settings.act_order ? ", act-order" : "");
}

}  // namespace

absl::StatusOr<std::vector<ModelFact>> Inspect(const std::filesystem::path& folder,
                                               const WeightOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
  WEFT_ASSIGN_OR_RETURN(const QuantizationConfig quantization, ReadQuantizationConfig(folder));
  WEFT_ASSIGN_OR_RETURN(const GenerationDefaults generation,
                        ReadGenerationDefaults(folder, config.vocabulary));
  const absl::StatusOr<ModelFiles> files = ModelFiles::Open(folder);
  if (!files.ok() && !absl::IsNotFound(files.status())) return files.status();
  const ModelLayout layout = files.ok() ? *files->layout : AssumeLayout(config, quantization);

  std::vector<ModelFact> facts = {
      {"architecture", config.architecture},
      {"parameters", DescribeParameters(layout)},
      {"layers", absl::StrCat(config.layers, ", hidden size ", config.hidden_size, ", MLP size ",
                              config.mlp_size)},
      {"attention", DescribeAttention(config)},
      {"context", absl::StrCat(config.context, " tokens")},
      {"rotary scaling", config.rotary.scaling},
      {"vocabulary", absl::StrCat(config.vocabulary, " tokens")},
      {"end of sequence", generation.eos_token_ids.empty()
                              ? "not given"
                              : absl::StrJoin(generation.eos_token_ids, ", ")},
      {"checkpoint", files.ok() ? files->checkpoint->source()
                                : absl::StrCat("absent, so the rest is from the settings alone (",
                                               files.status().message(), ")")},
      {"quantization", DescribeQuantization(layout, quantization)},
  };
  for (const auto& [label, device] : {std::pair("weights on the CPU", DeviceKind::kCpu),
                                      std::pair("weights on a GPU", DeviceKind::kCuda)}) {
    WEFT_ASSIGN_OR_RETURN(const WeightPlan plan, PlanWeights(layout, options, device));
    facts.push_back({label, absl::StrCat("about ", DescribeBytes(plan.estimated_bytes), ": ",
                                         plan.description)});
  }
  facts.push_back({"KV cache", DescribeKvCache(config)});
  return facts;
}

}  // namespace weft
