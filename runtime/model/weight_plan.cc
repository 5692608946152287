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

// For one output. A back end's padding may add a few percent.
size_t EstimateColumnBytes(const StoredLinear& layer, std::optional<int> bits_at_load,
                           bool asymmetric, const Traits& traits) {
  const size_t inputs = layer.inputs;
  const size_t groups = layer.groups;
  if (layer.format == WeightFormat::kGguf) {
    // A back end with one float type keeps a word beside every 32 codes, at most.
    const size_t stored = layer.weights->bytes / layer.outputs;
    return traits.has_one_float_type ? inputs * (layer.bits + 1) / 8 : stored;
  }
  if (layer.format == WeightFormat::kFp8) return inputs + sizeof(float) * groups;
  if (IsMinifloat(layer.format)) return inputs / 2 + groups + sizeof(float);
  // A 16-bit scale, and as much for a zero point. A back end with one float type always has both.
  const size_t group_bytes = asymmetric || traits.has_one_float_type ? 4 : 2;
  if (IsQuantized(layer)) {
    const size_t padding =
        RoundUp(layer.group_size, QuantizedMatrix::kRowMultiple) - layer.group_size;
    return (inputs + padding * groups) * std::max(layer.bits, 4) / 8 + group_bytes * groups;
  }
  if (!bits_at_load) {
    return inputs * SizeOf(traits.has_one_float_type ? traits.activations : layer.dtype);
  }
  return inputs * *bits_at_load / 8 +
         group_bytes * CeilDiv<size_t>(inputs, GroupSizeAtLoad(*bits_at_load));
}

size_t Clamped(double bytes) { return static_cast<size_t>(std::min(bytes, 0x1p62)); }

void EstimateBytes(const ModelLayout& layout, const Traits& traits, WeightPlan& plan) {
  double bytes = 0;  // Absurd settings could overflow an integer.
  double stored = 0;
  const auto add = [&](const StoredLinear& layer, std::optional<int> bits) {
    const size_t column =
        EstimateColumnBytes(layer, bits, layout.asymmetric, traits) + (layer.biased ? 4 : 0);
    bytes += static_cast<double>(column) * layer.kept_outputs() * layer.count();
    const double each =
        IsQuantized(layer) ? layer.bits / 8.0 : static_cast<double>(SizeOf(layer.dtype));
    stored += each * layer.inputs * layer.kept_outputs() * layer.count();
  };
  // The host has a matrix twice while it is repacked. Only tables are large enough to matter, and
  // they are loaded first, in this order.
  double peak = 0;
  const auto add_table = [&](const StoredLinear& table, std::optional<int> bits) {
    const double before = bytes;
    add(table, bits);
    if (traits.shares_memory) peak = std::max(peak, 2 * bytes - before);
  };
  for (const StoredLinear& table : layout.lookups) add_table(table, plan.BitsOfLookup(table));
  if (layout.embedding) add_table(*layout.embedding, std::nullopt);
  add_table(layout.head, plan.head_bits);
  for (const StoredLinear& layer : layout.kept_floats()) add(layer, std::nullopt);
  for (const StoredLinear& layer : layout.body()) add(layer, plan.body_bits);
  plan.estimated_bytes = Clamped(bytes);
  plan.stored_bytes = Clamped(stored);
  plan.peak_bytes = Clamped(std::max(peak, bytes));
}

std::string DescribeMinifloats(const StoredLinear& layer) {
  if (layer.format != WeightFormat::kFp8) return NameOf(layer.format);
  if (layer.groups == 1 && layer.outputs_per_scale == layer.outputs) return "FP8 per tensor";
  return layer.groups == 1 && layer.outputs_per_scale == 1 ? "FP8 per channel" : "FP8 in blocks";
}

std::string DescribeHead(const ModelLayout& layout, std::optional<int> bits_at_load) {
  const StoredLinear& head = layout.head;
  const std::string type = head.format == WeightFormat::kGguf ? head.weights->type
                           : IsMinifloat(head.format)         ? NameOf(head.format)
                           : IsQuantized(head)                ? absl::StrCat(head.bits, "-bit")
                           : bits_at_load                     ? absl::StrCat("int", *bits_at_load)
                                                              : std::string(NameOf(head.dtype));
  return absl::StrCat(type, layout.embedding ? " head" : " tied head");
}

// As in "a, b and c".
std::string InWords(const std::set<std::string>& items) {
  if (items.size() <= 2) return absl::StrJoin(items, " and ");
  return absl::StrJoin(items.begin(), std::prev(items.end()), ", ") + " and " + *items.rbegin();
}

}  // namespace

std::string DescribeStoredBody(const ModelLayout& layout) {
  WeightFormat format = WeightFormat::kFloat;
  std::set<std::string> float_types;
  std::set<std::string> formats;
  std::set<int> widths;
  std::set<int> group_sizes;
  for (const StoredLinear& layer : layout.body()) {
    if (!IsQuantized(layer)) {
      float_types.emplace(NameOf(layer.dtype));
      continue;
    }
    if (IsMinifloat(layer.format) || layer.format == WeightFormat::kGguf) {
      formats.insert(IsMinifloat(layer.format) ? DescribeMinifloats(layer) : layer.weights->type);
      continue;
    }
    format = layer.format;
    widths.insert(layer.bits);
    if (layer.groups == 1) continue;
    group_sizes.insert(layer.group_size > 0 ? layer.group_size
                                            : CeilDiv(layer.inputs, layer.groups));
  }
  if (!widths.empty()) {
    formats.insert(absl::StrCat(NameOf(format), " ", absl::StrJoin(widths, "/"), "-bit, ",
                                group_sizes.empty()
                                    ? "one group a column"
                                    : "groups of " + absl::StrJoin(group_sizes, "/")));
  }
  // A matrix that fits one block says nothing about the others.
  if (formats.contains("FP8 in blocks")) formats.erase("FP8 per tensor");
  std::string floats = InWords(float_types);
  if (formats.empty()) return floats;
  return absl::StrCat(InWords(formats), floats.empty() ? "" : ", some layers in " + floats);
}

// Padding would give a table an input order, which it cannot have.
std::optional<int> WeightPlan::BitsOfLookup(const StoredLinear& table) const {
  if (!body_bits || table.inputs % QuantizedMatrix::kRowMultiple != 0) return std::nullopt;
  return 8;
}

std::string DescribeBytes(size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return absl::StrFormat("%.2f GB", amount / 1e9);
  if (amount >= 1e6) return absl::StrFormat("%.1f MB", amount / 1e6);
  return absl::StrFormat("%.1f kB", amount / 1e3);
}

std::string WeightPlan::DescribeSize() const {
  if (peak_bytes == estimated_bytes) return DescribeBytes(estimated_bytes);
  return absl::StrCat(DescribeBytes(estimated_bytes), " (", DescribeBytes(peak_bytes),
                      " while loading)");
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

  EstimateBytes(layout, traits, plan);
  plan.description =
      absl::StrCat(DescribeStoredBody(layout),
                   plan.body_bits ? absl::StrCat(", quantized to int", *plan.body_bits, " at load")
                                  : ", as stored",
                   "; ", DescribeHead(layout, plan.head_bits));
  return plan;
}

}  // namespace weft
