#include "runtime/model/weight_plan.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/checkpoint/quantize.h"

namespace weft {
namespace {

bool IsQuantized(const StoredLinear& layer) { return layer.format != WeightFormat::kFloat; }

// Counts codes and 16-bit scales. A back end's padding and zero points may add a few percent.
size_t EstimateBytes(const StoredLinear& layer, std::optional<int> bits_at_load,
                     const Traits& traits) {
  const size_t outputs = layer.outputs;
  const size_t weights = outputs * layer.inputs;
  if (IsQuantized(layer)) {
    const size_t padding =
        RoundUp(layer.group_size, QuantizedMatrix::kRowMultiple) - layer.group_size;
    const size_t rows = layer.inputs + padding * layer.groups;
    return outputs * (rows * std::max(layer.bits, 4) / 8 + size_t{2} * layer.groups);
  }
  if (!bits_at_load) {
    return weights * SizeOf(traits.has_one_float_type ? traits.activations : layer.dtype);
  }
  return weights * *bits_at_load / 8 +
         2 * outputs * CeilDiv(layer.inputs, GroupSizeAtLoad(*bits_at_load));
}

std::string DescribeHead(const ModelLayout& layout, std::optional<int> bits_at_load) {
  const StoredLinear& head = layout.head;
  const std::string type = IsQuantized(head) ? absl::StrCat(head.bits, "-bit")
                           : bits_at_load    ? absl::StrCat("int", *bits_at_load)
                                             : std::string(NameOf(head.dtype));
  return absl::StrCat(type, layout.embedding ? " head" : " tied head");
}

}  // namespace

std::string DescribeStoredBody(const ModelLayout& layout) {
  WeightFormat format = WeightFormat::kFloat;
  std::set<std::string> float_types;
  std::set<int> widths;
  std::set<int> group_sizes;
  for (const StoredLinear& layer : layout.body()) {
    if (!IsQuantized(layer)) {
      float_types.emplace(NameOf(layer.dtype));
      continue;
    }
    format = layer.format;
    widths.insert(layer.bits);
    if (layer.groups == 1) continue;
    group_sizes.insert(layer.group_size > 0 ? layer.group_size
                                            : CeilDiv(layer.inputs, layer.groups));
  }
  std::string floats = absl::StrJoin(float_types, " and ");
  if (widths.empty()) return floats;
  return absl::StrCat(
      NameOf(format), " ", absl::StrJoin(widths, "/"), "-bit, ",
      group_sizes.empty() ? "one group a column" : "groups of " + absl::StrJoin(group_sizes, "/"),
      floats.empty() ? "" : ", some layers in " + floats);
}

std::string DescribeBytes(size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return absl::StrFormat("%.2f GB", amount / 1e9);
  if (amount >= 1e6) return absl::StrFormat("%.1f MB", amount / 1e6);
  return absl::StrFormat("%.1f kB", amount / 1e3);
}

absl::StatusOr<WeightPlan> PlanWeights(const ModelLayout& layout, const WeightOptions& options,
                                       const Traits& traits) {
  const std::vector<StoredLinear> body = layout.body();
  WeightPlan plan;
  if (options.quantize != Quantize::kNone) {
    if (std::ranges::any_of(body, IsQuantized)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--quantize is for float checkpoints, and this one is already ",
                       DescribeStoredBody(layout), "; leave the flag out"));
    }
    plan.body_bits = options.quantize == Quantize::kInt8 ? 8 : 4;
  }

  // Padding would give the head an input order, which an embedding table cannot have.
  const bool head_can_be_quantized =
      layout.embedding || layout.head.inputs % QuantizedMatrix::kRowMultiple == 0;
  const bool head_wants_int8 = options.head_dtype == HeadDType::kAuto
                                   ? traits.prefers_int8_head && plan.body_bits
                                   : options.head_dtype == HeadDType::kInt8;
  if (head_wants_int8 && head_can_be_quantized) plan.head_bits = 8;

  plan.estimated_bytes = EstimateBytes(layout.head, plan.head_bits, traits);
  if (layout.embedding) plan.estimated_bytes += EstimateBytes(*layout.embedding, {}, traits);
  for (const StoredLinear& layer : body) {
    plan.estimated_bytes += EstimateBytes(layer, plan.body_bits, traits);
  }
  plan.description =
      absl::StrCat(DescribeStoredBody(layout),
                   plan.body_bits ? absl::StrCat(", quantized to int", *plan.body_bits, " at load")
                                  : ", as stored",
                   "; ", DescribeHead(layout, plan.head_bits));
  return plan;
}

}  // namespace weft
