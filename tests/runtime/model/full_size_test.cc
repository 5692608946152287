// The settings of each family at its full size, without weights.
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/model/families/families.h"
#include "runtime/model/inspect.h"
#include "runtime/model/model_files.h"
#include "tests/support/devices.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> Folders() {
  std::vector<fs::path> folders(fs::directory_iterator("tests/fixtures/full-size"), {});
  EXPECT_FALSE(folders.empty());
  return folders;
}

int64_t ParametersInTransformers(const fs::path& folder) {
  return JsonField::Load(folder / "parameters.json").value()["parameters"].Required<int64_t>();
}

// Without what transformers holds as buffers: the routing's biases, and scales of one number.
int64_t CountParameters(const Blueprint& model) {
  const Inventory& inventory = model.inventory;
  const int64_t vocabulary = model.config.vocabulary;
  int64_t count = (inventory.tables.tied ? 1 : 2) * vocabulary * model.config.hidden_size;
  for (const LookupSpec& spec : inventory.lookups) count += vocabulary * spec.width;
  for (const ExpertsSpec& spec : inventory.experts) {
    int64_t each = int64_t{3} * spec.inputs * spec.width + (spec.gain_tensor.empty() ? 0 : 1);
    if (spec.interleaved) each += 2 * spec.width + spec.inputs;
    count += each * spec.experts;
  }
  std::map<std::string, int64_t> by_name;  // Some are listed twice.
  for (const ProjectionSpec& spec : inventory.projections) {
    for (const LinearSpec& part : spec.parts) {
      by_name[part.module] = int64_t{part.outputs} * (spec.inputs + part.biased);
    }
  }
  for (const NormSpec& spec : inventory.norms) {
    if (spec.scale == NormSpec::Scale::kNumber || spec.scale == NormSpec::Scale::kOnes) continue;
    by_name[spec.module] = spec.width;
  }
  for (const auto& [module, shape, epsilon, scale] : inventory.latents) {
    count += int64_t{shape.latent} * (1 + shape.heads * (shape.key_size + shape.value_size));
  }
  for (const auto& [module, shape, epsilon, alternates] : inventory.deltas) {
    count += shape.convolved() * DeltaShape::kTaps + 2 * shape.value_heads + shape.value_size;
  }
  for (const VectorSpec& spec : inventory.vectors) by_name[spec.tensor] = spec.size;
  for (const auto& [name, size] : by_name) count += size;
  return count;
}

TEST(FullSizeConfigs, HaveTheParametersThatTransformersCounts) {
  for (const fs::path& folder : Folders()) {
    const absl::StatusOr<Blueprint> model = ReadBlueprint(folder);
    EXPECT_TRUE(model.ok()) << model.status();
    if (!model.ok()) continue;
    EXPECT_EQ(CountParameters(*model), ParametersInTransformers(folder)) << folder;
  }
}

TEST(FullSizeConfigs, AreInspected) {
  for (const fs::path& folder : Folders()) {
    SCOPED_TRACE(folder);
    EXPECT_EQ(CheckModelConfig(folder), absl::OkStatus());
    const absl::StatusOr<std::vector<ModelFact>> inspected = Inspect(folder, {});
    EXPECT_TRUE(inspected.ok()) << inspected.status();
    if (!inspected.ok()) continue;
    std::map<std::string, std::string> facts;
    for (const auto& [label, value] : *inspected) facts[label] = value;

    // The figure is rounded to hundredths of a billion, and leaves out norms and biases.
    const double unit = facts["parameters"].ends_with("billion") ? 1e9 : 1e6;
    const auto expected = static_cast<double>(ParametersInTransformers(folder));
    EXPECT_NEAR(std::stod(facts["parameters"]) * unit, expected, 5e6 + 0.001 * expected);
    const bool is_quantized =
        JsonField::Load(folder / "config.json").value()["quantization_config"].is_set();
    EXPECT_NE(facts["quantization"].starts_with("none"), is_quantized) << facts["quantization"];
  }
}

class FullSizeConfigsTest : public DeviceTest {};

TEST_P(FullSizeConfigsTest, HaveNoLayerThatTheDeviceRefuses) {
  for (const fs::path& folder : Folders()) {
    EXPECT_EQ(WhyNotOn(backend(), ReadBlueprint(folder).value()), std::nullopt) << folder;
  }
}

WEFT_TEST_ON_DEVICES(FullSizeConfigsTest);

}  // namespace
}  // namespace weft
