// How experts and the other entries of an inventory are found, held and counted.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/reference/reference.h"
#include "runtime/checkpoint/joining.h"
#include "runtime/generator/device.h"
#include "runtime/model/families/families.h"
#include "runtime/model/inspect.h"
#include "runtime/model/memory.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"
#include "tests/support/devices.h"

namespace weft {
namespace {

const std::string kFixtures = "tests/fixtures/";

std::unique_ptr<Model> Load(const ModelFiles& files, Backend& backend, Quantize quantize = {},
                            int threads = 2) {
  return Model::Load(files, backend, {quantize}, {1, 1, 1}, threads).value();
}

std::map<std::string, std::string> Facts(const std::filesystem::path& folder) {
  const std::vector<ModelFact> facts = Inspect(folder, {}).value();
  std::map<std::string, std::string> by_label;
  for (const ModelFact& fact : facts) by_label[fact.label] = fact.value;
  return by_label;
}

TEST(HoldingTest, QuantizesExpertsInEachArrangementButNotTheirRouter) {
  for (const char* family : {"mixtral", "granitemoe", "gemma4-experts", "gpt-oss"}) {
    const ModelFiles files = ModelFiles::Open(kFixtures + "families/" + family).value();
    TamperingBackend backend;
    std::vector<LinearWeights> seen;
    backend.on_experts = [&](ExpertWeights& experts) {
      seen.insert(seen.end(), experts.up.begin(), experts.up.end());
      seen.insert(seen.end(), experts.down.begin(), experts.down.end());
    };
    backend.on_linear = [&](LinearWeights& weights) {
      const bool is_router =
          OutputsOf(weights.matrix) == files.blueprint->inventory.experts[0].experts;
      EXPECT_TRUE(!is_router || std::holds_alternative<DenseMatrix>(weights.matrix)) << family;
    };
    Load(files, backend);
    const std::vector<LinearWeights> floats = std::exchange(seen, {});
    for (const auto& [quantize, bits] : {std::pair(Quantize::kInt8, 8), {Quantize::kInt4, 4}}) {
      seen.clear();
      Load(files, backend, quantize);
      ASSERT_EQ(seen.size(), floats.size());
      for (size_t i = 0; i < seen.size(); ++i) {
        const auto& matrix = std::get<QuantizedMatrix>(seen[i].matrix);
        ASSERT_EQ(matrix.bits, bits);
        ASSERT_EQ(matrix.groups(), 1);
        EXPECT_EQ(seen[i].bias, floats[i].bias);
        const reference::HostMatrix exact = reference::Dequantize(floats[i].matrix);
        const reference::HostMatrix held = reference::Dequantize(matrix);
        for (size_t k = 0; k < exact.values.size(); ++k) {
          const float step = std::abs(matrix.scales[k / matrix.inputs]);
          ASSERT_NEAR(held.values[k], exact.values[k], 1.01 * step) << family;
        }
      }
    }
  }
}

TEST(HoldingTest, SelectsTheSameOutputsOfAMatrixThatItQuantizes) {
  const ModelFiles files = ModelFiles::Open(kFixtures + "families/qwen3-next").value();
  TamperingBackend backend;
  std::vector<LinearWeights> seen;
  backend.on_linear = [&](LinearWeights& weights) { seen.push_back(weights); };
  Load(files, backend);
  const std::vector<LinearWeights> floats = std::exchange(seen, {});
  Load(files, backend, Quantize::kInt8);
  ASSERT_EQ(seen.size(), floats.size());
  for (size_t i = 0; i < seen.size(); ++i) {
    EXPECT_EQ(seen[i].bias, floats[i].bias);
    const auto* matrix = std::get_if<QuantizedMatrix>(&seen[i].matrix);
    const bool gives_gates = OutputsOf(seen[i].matrix) <= 8;  // DeltaNet's, or a router's.
    ASSERT_EQ(matrix == nullptr, gives_gates);
    if (gives_gates) continue;
    const reference::HostMatrix exact = reference::Dequantize(floats[i].matrix);
    const reference::HostMatrix held = reference::Dequantize(*matrix);
    const float step =
        std::abs(std::ranges::max(matrix->scales, {}, [](float x) { return x * x; }));
    for (size_t k = 0; k < exact.values.size(); ++k) {
      ASSERT_NEAR(held.values[k], exact.values[k], 1.01 * step);
    }
  }
}

TEST(HoldingTest, QuantizesALookupTableToEightBitsIfItNeedsNoPadding) {
  const auto bits = [](Quantize quantize, int width) {
    const ModelLayout layout;
    return PlanWeights(layout, {quantize}, kCpuTraits).value().BitsOfLookup({.inputs = width});
  };
  EXPECT_EQ(bits(Quantize::kInt4, 8960), 8);
  EXPECT_EQ(bits(Quantize::kInt8, 8960), 8);
  EXPECT_EQ(bits(Quantize::kNone, 8960), std::nullopt);
  EXPECT_EQ(bits(Quantize::kInt8, 40), std::nullopt);
}

TEST(HoldingTest, FindsTheTextModelUnderEitherPrefix) {
  const std::string fixture = kFixtures + "families/mistral3";
  ScratchFolder folder;
  folder.CopyFrom(fixture);
  const auto names_in = [](const std::filesystem::path& path) {
    const ModelFiles files = ModelFiles::Open(path).value();
    std::set<std::string> names;
    for (const auto& [name, tensor] : files.checkpoint->tensors()) names.insert(name);
    return names;
  };
  RawTensors renamed;
  for (const auto& [name, tensor] : folder.ReadTensors()) {
    ASSERT_FALSE(name.starts_with("model.")) << name;
    renamed[absl::StrReplaceAll(name, {{"language_model.model.", "model.language_model."},
                                       {"language_model.lm_head", "lm_head"},
                                       {"vision_tower.", "model.vision_tower."}})] = tensor;
  }
  renamed["mtp.layers.0.weight"] = {"I32", {1}, "1234"};
  folder.WriteTensors(renamed);
  EXPECT_EQ(names_in(folder.path()), names_in(fixture));

  for (const auto& [name, cause] : {std::pair("model.language_model.extra", "extra\" has no place"),
                                    {"model.video_tower.weight", "weight\" has no place"},
                                    {"model.norm.weight", "is also in"}}) {
    RawTensors tensors = renamed;
    tensors[name] = {"I32", {1}, "1234"};
    folder.WriteTensors(tensors);
    const absl::Status status = ModelFiles::Open(folder.path()).status();
    EXPECT_NE(status.message().find(cause), std::string::npos) << status;
  }
}

TEST(HoldingTest, DigestFollowsEverySettingOfTheInventory) {
  const std::string folder = kFixtures + "families/glm4-moe";
  TamperingBackend backend;
  std::set<uint64_t> digests;
  for (const auto& change : std::vector<void (*)(Inventory&)>{
           [](Inventory&) {}, [](Inventory& all) { all.tables.embedding_gain = 2; },
           [](Inventory& all) { all.tables.head_gain = 2; },
           [](Inventory& all) { all.tables.softcap = 2; },
           [](Inventory& all) { all.projections[0].gain = 2; },
           [](Inventory& all) { all.norms[0].gain = 2; },
           [](Inventory& all) { all.norms[0].scale = NormSpec::Scale::kOnePlusWeight; },
           [](Inventory& all) { all.experts[0].activation = Activation::kGeluGate; },
           [](Inventory& all) { all.experts[0].cap = 2; },
           [](Inventory& all) { all.experts[0].routing.chosen = 2; },
           [](Inventory& all) { all.experts[0].routing.renormalizes ^= true; },
           [](Inventory& all) { all.experts[0].routing.chosen_groups = 1; },
           [](Inventory& all) { all.experts[0].routing.gains.back() = 2; }}) {
    Blueprint model = ReadBlueprint(folder).value();
    change(model.inventory);
    const uint64_t digest =
        Load(ModelFiles::Open(folder, std::move(model)).value(), backend)->digest();
    EXPECT_TRUE(digests.insert(digest).second) << "after " << digests.size() << " changes";
  }
}

TEST(HoldingTest, DigestFollowsEveryTensorThatIsReadOnAnyThreads) {
  for (const char* fixture : {"formats/gpt-oss-mxfp4", "formats/compressed-nvfp4-and-fp8",
                              "families/qwen3-next", "formats/compressed-fp8-latent"}) {
    ScratchFolder folder;
    folder.CopyFrom(kFixtures + fixture);
    TamperingBackend backend;
    const auto digest = [&](int threads) {
      return Load(ModelFiles::Open(folder.path()).value(), backend, {}, threads)->digest();
    };
    const uint64_t original = digest(3);
    EXPECT_EQ(digest(1), original);
    RawTensors tensors = folder.ReadTensors();
    for (auto& [name, tensor] : tensors) {
      char& byte = tensor.bytes[tensor.bytes.size() - std::min<size_t>(2, tensor.bytes.size())];
      const char old = std::exchange(byte, byte == 1 ? 2 : 1);
      folder.WriteTensors(tensors);
      EXPECT_EQ(digest(1) == original,
                name.find(".input_") != std::string::npos && name.ends_with("scale"))
          << name;
      byte = old;
    }
  }
}

TEST(HoldingTest, AGpuTakesF16OnlyForAModelThatWasMadeAndKeptInIt) {
  const auto type_of = [](const std::string& fixture, const std::string& dtype) {
    ScratchFolder folder;
    folder.CopyFrom(kFixtures + fixture);
    RawTensors tensors = folder.ReadTensors();
    for (auto& [name, tensor] : tensors) tensor.type = "F16";
    folder.WriteTensors(tensors);
    folder.Patch("config.json", R"({"dtype": ")" + dtype + "\"}");
    return GpuActivations({}, ModelFiles::Open(folder.path()).value().config);
  };
  EXPECT_EQ(type_of("variants/qwen3", "float16"), DType::kF16);
  EXPECT_EQ(type_of("variants/qwen3", "bfloat16"), DType::kBF16);
  EXPECT_EQ(type_of("families/gemma3-text", "float16"), DType::kBF16);
  EXPECT_EQ(GpuActivations({.dtype = DType::kF16}, {.overflows_f16 = true}), DType::kF16);
  EXPECT_EQ(GpuActivations({.kv_cache_dtype = DType::kF16}, {.overflows_f16 = true}), DType::kBF16);
  EXPECT_EQ(GpuActivations({.kv_cache_dtype = DType::kF16}, {.made_in_bf16 = true}), DType::kF16);
}

TEST(HoldingTest, InspectsEachFormatAlikeWithOrWithoutItsWeights) {
  for (const auto& [fixture, description] :
       std::map<std::string, std::string>{{"fp8-tensor", "FP8 per tensor"},
                                          {"fp8-blocks-stacked", "FP8 in blocks"},
                                          {"compressed-fp8-channel", "FP8 per channel"},
                                          {"compressed-nvfp4-and-fp8", "FP8 per tensor and NVFP4"},
                                          {"gpt-oss-mxfp4", "MXFP4, some layers in bf16"},
                                          {"modelopt-fp8", "FP8 per tensor"},
                                          {"modelopt-nvfp4", "NVFP4"},
                                          {"awq-experts", "AWQ 4-bit, groups of 32, asymmetric"}}) {
    ScratchFolder folder;
    folder.CopyFrom(absl::StrCat(kFixtures, "formats/", fixture));
    std::map<std::string, std::string> facts = Facts(folder.path());
    EXPECT_EQ(facts["quantization"], description);
    folder.Remove("model.safetensors");
    std::map<std::string, std::string> from_settings = Facts(folder.path());
    from_settings["checkpoint"] = facts["checkpoint"];
    EXPECT_EQ(from_settings, facts);
  }
}

// Qwen's own figures are 30.5 billion parameters, of which 3.3 are active, the embedding included.
TEST(HoldingTest, CountsOnlyTheChosenExpertsAsWork) {
  ScratchFolder folder;
  folder.Write("config.json", R"({"model_type": "qwen3_moe", "vocab_size": 151936,
      "hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 32, "head_dim": 128,
      "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
      "moe_intermediate_size": 768, "intermediate_size": 6144, "max_position_embeddings": 40960})");
  std::map<std::string, std::string> facts = Facts(folder.path());
  EXPECT_EQ(facts["parameters"], "30.53 billion");
  EXPECT_TRUE(facts["work"].starts_with("3.04 billion")) << facts["work"];
}

// A model of experts that is just wide enough for a back end's padding to be typical.
class MemoryTest : public DeviceTest {
 protected:
  // A tensor of each linear layer: [outputs / per_row, inputs / per_column], or one number.
  struct Part {
    const char* name;
    const char* type;
    int bytes;
    int per_row = 0;
    int per_column = 0;
  };

  void Check(const std::string& settings, const std::vector<Part>& parts, Quantize quantize = {}) {
    const ScratchFolder folder;
    folder.Write("config.json", R"({"model_type": "mixtral", "vocab_size": 64, "hidden_size": 256,
        "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 1,
        "intermediate_size": 256, "num_local_experts": 4, "max_position_embeddings": 64,
        "tie_word_embeddings": true, "dtype": "bfloat16", "quantization_config": {)" +
                                    settings + "}}");
    const Blueprint model = ReadBlueprint(folder.path()).value();
    folder.WriteTensors(TensorsOf(model.inventory, parts));
    const ModelFiles files = ModelFiles::Open(folder.path()).value();
    const auto taken = static_cast<double>(Load(files, backend(), quantize)->weight_bytes());
    for (const ModelLayout& layout :
         {*files.layout, AssumeLayout(model, files.checkpoint->quantization())}) {
      EXPECT_NEAR(PlanWeights(layout, {quantize}, backend().traits()).value().estimated_bytes,
                  taken, 0.05 * taken)
          << settings;
    }
  }

 private:
  static RawTensors TensorsOf(const Inventory& inventory, const std::vector<Part>& parts) {
    RawTensors tensors;
    const auto add = [&](const std::string& name, const char* type, int bytes,
                         std::vector<int64_t> shape) {
      for (const int64_t extent : shape) bytes *= static_cast<int>(extent);
      tensors[name] = {type, std::move(shape), std::string(bytes, 0x3C)};
    };
    const auto add_linear = [&](const std::string& module, int outputs) {
      for (const Part& part : parts) {
        add(module + "." + part.name, part.type, part.bytes,
            part.per_row == 0
                ? std::vector<int64_t>{1}
                : std::vector<int64_t>{CeilDiv(outputs, part.per_row), 256 / part.per_column});
      }
    };
    add(inventory.tables.embedding + ".weight", "BF16", 2, {64, 256});
    for (const NormSpec& norm : inventory.norms) add(norm.module + ".weight", "BF16", 2, {256});
    for (const ProjectionSpec& projection : inventory.projections) {
      for (const LinearSpec& part : projection.parts) {
        if (projection.keeps_floats) {
          add(part.module + ".weight", "BF16", 2, {part.outputs, 256});
        } else {
          add_linear(part.module, part.outputs);
        }
      }
    }
    const ExpertsSpec& spec = inventory.experts[0];
    for (int expert = 0; expert < spec.experts; ++expert) {
      for (const std::string& part : {spec.gate, spec.up, spec.down}) {
        add_linear(absl::StrCat(spec.module, ".", expert, ".", part), 256);
      }
    }
    return tensors;
  }
};

TEST_P(MemoryTest, TheEstimateIsWithinFivePercentOfWhatLoadingTakes) {
  for (const Quantize quantize : {Quantize::kNone, Quantize::kInt8, Quantize::kInt4}) {
    Check("", {{"weight", "BF16", 2, 1, 1}}, quantize);
  }
  const Part fp8 = {"weight", "F8_E4M3", 1, 1, 1};
  Check(R"("quant_method": "fp8")", {fp8, {"weight_scale", "F32", 4}});
  Check(R"("quant_method": "fp8", "weight_block_size": [128, 128])",
        {fp8, {"weight_scale_inv", "F32", 4, 128, 128}});
  Check(R"("quant_algo": "NVFP4")", {{"weight", "U8", 1, 1, 2},
                                     {"weight_scale", "F8_E4M3", 1, 1, 16},
                                     {"weight_scale_2", "F32", 4}});
  const auto compressed = [](const char* format, const char* weights) {
    return absl::StrCat(
        R"("quant_method": "compressed-tensors", "format": ")", format,
        R"(", "config_groups": {"all": {"weights": {"num_bits": 4, "group_size": 32, )", weights,
        "}}}");
  };
  Check(compressed("mxfp4-pack-quantized", R"("type": "float")"),
        {{"weight_packed", "U8", 1, 1, 2}, {"weight_scale", "U8", 1, 1, 32}});
  std::vector<Part> integers = {{"weight_packed", "I32", 4, 1, 8},
                                {"weight_scale", "BF16", 2, 1, 32}};
  Check(compressed("pack-quantized", R"("symmetric": true)"), integers);
  integers.push_back({"weight_zero_point", "I32", 4, 8, 32});
  Check(compressed("pack-quantized", R"("symmetric": false)"), integers);
}

// An expansion takes more room than it has in a quantized file.
TEST_P(MemoryTest, TheEstimateCountsAnExpansionAsItIsHeld) {
  constexpr int kWider = 8;  // To the published sizes, where a back end pads nothing.
  for (const char* fixture : {"families/glm4-moe-lite", "formats/compressed-4bit-latent"}) {
    const ModelFiles files = ModelFiles::Open(kFixtures + fixture).value();
    TamperingBackend watched;
    LatentWeights latent;
    watched.on_latent = [&](LatentWeights& weights) { latent = weights; };
    Load(files, watched);
    latent.shape.key_size *= kWider;
    latent.shape.value_size *= kWider;
    latent.expansion.outputs *= kWider;
    latent.expansion.values.resize(latent.expansion.values.size() * kWider);
    const auto taken = static_cast<double>(backend().Load(latent)->bytes());
    for (ModelLayout layout :
         {*files.layout, AssumeLayout(*files.blueprint, files.checkpoint->quantization())}) {
      const auto estimate = [&] {
        return PlanWeights(layout, {}, backend().traits()).value().estimated_bytes;
      };
      layout.latents[0].expansion.main.outputs *= kWider;
      const size_t with_it = estimate();
      layout.latents.clear();
      EXPECT_NEAR(with_it - estimate(), taken, 0.05 * taken) << fixture;
    }
  }
}

TEST_P(MemoryTest, TheWorkspaceGrowsWithTheChosenExpertsAsEstimated) {
  if (backend().traits().shares_memory) GTEST_SKIP() << "the host's free memory is not steady";
  const auto taken_and_estimated = [&](int chosen) {
    const std::string folder = kFixtures + "formats/compressed-mxfp4";
    const BatchLimits limits = {.tokens = 2048, .sequences = 1, .context = 16};
    Blueprint blueprint = ReadBlueprint(folder).value();
    blueprint.inventory.experts[0].routing.chosen = chosen;
    const size_t estimated = WorkspaceBytes(blueprint, backend().traits(), limits);
    const size_t before = backend().memory().available;
    const auto model = Model::Load(ModelFiles::Open(folder, std::move(blueprint)).value(),
                                   backend(), {}, limits, 1)
                           .value();
    const auto pipeline = backend().CreatePipeline(model->pipeline_shape(), [](Step&) {});
    return std::pair<double, double>(before - backend().memory().available, estimated);
  };
  const auto [taken_by_one, estimated_for_one] = taken_and_estimated(1);
  const auto [taken, estimated] = taken_and_estimated(4);
  EXPECT_NEAR(estimated - estimated_for_one, taken - taken_by_one, 0.05 * (taken - taken_by_one));
}

WEFT_TEST_ON_DEVICES(MemoryTest);

}  // namespace
}  // namespace weft
