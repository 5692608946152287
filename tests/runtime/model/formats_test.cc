// The fixtures of FP8, FP4 and quantized experts. model_test.cc scores them. Here a misreading of
// each format must fail that score, and a damaged file must be refused.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/checkpoint/quantization_config.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

const std::string kLayer = "model.layers.0.";
const std::string kUp = kLayer + "mlp.experts.1.up_proj";

class FormatTest : public testing::Test {
 protected:
  void StartFrom(const std::string& fixture) {
    for (const auto& file : std::filesystem::directory_iterator(folder_.path())) {
      folder_.Remove(file.path().filename());
    }
    folder_.CopyFrom("tests/fixtures/formats/" + fixture);
    tensors_ = folder_.ReadTensors();
    fixture_ = fixture;
    backend_.on_linear = nullptr;
    backend_.on_experts = nullptr;
  }

  double Error() {
    folder_.WriteTensors(tensors_);
    return ErrorOf(backend_, folder_.path(), 32);
  }

  // On the shortest text, and at the widest tolerance.
  void ExpectCaught() {
    EXPECT_GT(Error(), std::max(CpuTolerance(true), GpuTolerance(DType::kBF16, true))) << fixture_;
  }

  void ExpectCaught(const std::string& fixture,
                    const std::function<void(MinifloatMatrix&)>& change) {
    StartFrom(fixture);
    backend_.on_linear = [=](LinearWeights& weights) {
      if (auto* matrix = std::get_if<MinifloatMatrix>(&weights.matrix)) change(*matrix);
    };
    backend_.on_experts = [this](ExpertWeights& experts) {
      std::ranges::for_each(experts.up, backend_.on_linear);
      std::ranges::for_each(experts.down, backend_.on_linear);
    };
    ExpectCaught();
  }

  void ExpectRefused(const std::string& cause) {
    folder_.WriteTensors(tensors_);
    const absl::Status status = LoadModel(folder_.path(), backend_, OptionsFor(16)).status();
    EXPECT_NE(status.message().find(cause), std::string::npos) << cause << " in " << status;
  }

  void PatchSettings(const std::string& members) {
    folder_.Patch("config.json", R"({"quantization_config": {)" + members + "}}");
  }

  // Reorders the rows of each expert in the stacks whose names contain `part`.
  void MoveRows(const std::string& part, size_t (*source)(size_t row, size_t rows)) {
    for (auto& [name, tensor] : tensors_) {
      if (name.find(part) == std::string::npos) continue;
      const size_t rows = tensor.shape[1];
      const size_t size = tensor.bytes.size() / tensor.shape[0] / rows;
      const std::string old = tensor.bytes;
      for (size_t i = 0; i < old.size() / size; ++i) {
        tensor.bytes.replace(i * size, size, old, (i - i % rows + source(i % rows, rows)) * size,
                             size);
      }
    }
  }

  ScratchFolder folder_;
  RawTensors tensors_;
  std::string fixture_;
  TamperingBackend backend_;
};

TEST_F(FormatTest, FailsIfAScaleDividesInsteadOfMultiplying) {
  const auto invert = [](std::vector<float>& scales) {
    for (float& scale : scales) scale = 1 / scale;
  };
  for (const char* fixture : {"fp8-tensor", "fp8-blocks-experts", "modelopt-fp8"}) {
    ExpectCaught(fixture, [&](MinifloatMatrix& matrix) { invert(matrix.scales); });
  }
  for (const char* fixture : {"compressed-nvfp4-and-fp8", "modelopt-nvfp4"}) {
    ExpectCaught(fixture, [&](MinifloatMatrix& matrix) { invert(matrix.output_scales); });
  }
}

TEST_F(FormatTest, FailsWithTheHighNibbleFirst) {
  for (const char* fixture :
       {"gpt-oss-mxfp4", "compressed-mxfp4", "compressed-nvfp4-and-fp8", "modelopt-nvfp4"}) {
    ExpectCaught(fixture, [](MinifloatMatrix& matrix) {
      if (matrix.bits() == 8) return;
      for (uint8_t& pair : matrix.codes) pair = pair << 4 | pair >> 4;
    });
  }
}

// Either bias that is off by one, and E4M3 as some of AMD's chips define it.
TEST_F(FormatTest, FailsWithTheWrongBiasOfAnExponent) {
  for (const auto& [fixture, factor] : {std::pair("gpt-oss-mxfp4", 0.5f),
                                        {"compressed-mxfp4", 0.5f},
                                        {"compressed-mxfp4", 2.0f},
                                        {"fp8-blocks-stacked", 0.5f},
                                        {"compressed-fp8-channel", 0.5f}}) {
    ExpectCaught(fixture, [factor = factor](MinifloatMatrix& matrix) {
      for (float& scale : matrix.scales) scale *= factor;
    });
  }
}

TEST_F(FormatTest, FailsWithoutSubnormalNumbers) {
  ExpectCaught("fp8-tensor", [](MinifloatMatrix& matrix) {
    std::ranges::replace_if(matrix.codes, [](int code) { return (code & 0x78) == 0; }, 0);
  });
  ExpectCaught("compressed-nvfp4-and-fp8", [](MinifloatMatrix& matrix) {
    if (matrix.bits() == 8) return;
    std::ranges::replace_if(matrix.scales, [](float scale) { return scale < 0x1p-6f; }, 0.0f);
  });
}

TEST_F(FormatTest, FailsIfFusedProjectionsShareAScale) {
  for (const char* fixture : {"fp8-tensor", "modelopt-fp8"}) {
    ExpectCaught(fixture, [](MinifloatMatrix& matrix) {
      std::ranges::fill(matrix.scales, std::ranges::max(matrix.scales));
    });
  }
  ExpectCaught("compressed-nvfp4-and-fp8", [](MinifloatMatrix& matrix) {
    if (matrix.bits() == 4)
      std::ranges::fill(matrix.output_scales, std::ranges::max(matrix.output_scales));
  });
}

// The true blocks are 48 x 64, and the last of each row and column is short.
TEST_F(FormatTest, FailsWithTheEdgesOfBlocksMisplaced) {
  StartFrom("compressed-fp8-blocks");
  PatchSettings(R"("config_groups": {"group_0": {"weights": {"block_structure": [48, 32]}}})");
  ExpectRefused("block size does not explain");
  PatchSettings(R"("config_groups": {"group_0": {"weights": {"block_structure": [56, 64]}}})");
  ExpectCaught();  // These give as many scales.
  ExpectCaught("compressed-fp8-blocks", [](MinifloatMatrix& matrix) {
    for (size_t i = 0; i < matrix.scales.size(); i += 2) matrix.scales[i + 1] = matrix.scales[i];
  });
}

TEST_F(FormatTest, FailsWithAStackInTheWrongOrder) {
  StartFrom("fp8-blocks-stacked");
  MoveRows("gate_up_proj", [](size_t row, size_t rows) { return (row + rows / 2) % rows; });
  ExpectCaught();
  StartFrom("gpt-oss-mxfp4");
  MoveRows("gate_up_proj", [](size_t row, size_t /*rows*/) { return row ^ 1; });
  ExpectCaught();
  StartFrom("gpt-oss-mxfp4");  // As if the gate came first, as it does in other stacks.
  MoveRows("gate_up_proj", [](size_t row, size_t rows) { return row / 2 + row % 2 * rows / 2; });
  ExpectCaught();
}

TEST_F(FormatTest, FailsWithWrongIntegerExperts) {
  const auto expect_caught = [&](const std::string& fixture, void (*change)(QuantizedMatrix&)) {
    StartFrom(fixture);
    backend_.on_experts = [=](ExpertWeights& experts) {
      for (LinearWeights& up : experts.up) change(std::get<QuantizedMatrix>(up.matrix));
    };
    ExpectCaught();
  };
  expect_caught("gptq-experts",
                [](QuantizedMatrix& matrix) { std::ranges::sort(matrix.input_order); });
  for (const char* fixture : {"gptq-experts", "awq-experts", "compressed-4bit-experts"}) {
    expect_caught(fixture, [](QuantizedMatrix& matrix) {
      for (uint8_t& zero : matrix.zeros) zero -= zero > 0 ? 1 : 0;
    });
  }
}

// No tool at hand stacks all of these, so the test does.
TEST_F(FormatTest, ReadsAStackAsItReadsModules) {
  for (const char* fixture :
       {"compressed-fp8-channel", "compressed-mxfp4", "compressed-4bit-experts"}) {
    StartFrom(fixture);
    const double by_module = Error();
    const std::string experts = kLayer + "mlp.experts.";
    RawTensors stacks;
    for (const auto& [name, tensor] : tensors_) {  // By expert, and the gate before its partner.
      if (!name.starts_with(experts) || name.ends_with("weight_shape")) continue;
      const bool is_down = name.find("down_proj") != std::string::npos;
      RawTensor& stack =
          stacks[experts + (is_down ? "down_proj" : "gate_up_proj") + name.substr(name.rfind('.'))];
      stack = {tensor.type,
               {4, tensor.shape[0] * (is_down ? 1 : 2), tensor.shape[1]},
               stack.bytes + tensor.bytes};
    }
    std::erase_if(tensors_, [&](const auto& entry) { return entry.first.starts_with(experts); });
    tensors_.merge(stacks);
    EXPECT_EQ(Error(), by_module) << fixture;
  }
}

TEST_F(FormatTest, FindsTheSettingsWhereverTheyStand) {
  StartFrom("modelopt-nvfp4");
  const double error = Error();
  folder_.Patch("config.json", R"({"quantization_config": null})");
  EXPECT_EQ(Error(), error);
  folder_.Remove("hf_quant_config.json");
  ExpectRefused("no settings say how");
  folder_.Patch("config.json",
                R"({"text_config": {"quantization_config": {"quant_algo": "NVFP4"}}})");
  EXPECT_EQ(ReadQuantizationConfig(folder_.path()).value().format, WeightFormat::kNvFp4);
}

TEST_F(FormatTest, PassesOverScalesOfActivationsAndOfTheCache) {
  StartFrom("compressed-fp8-channel");
  const double error = Error();
  PatchSettings(R"("kv_cache_scheme": {"num_bits": 8, "type": "float"})");
  for (const char* name :
       {"self_attn.k_scale", "self_attn.v_proj.v_scale", "self_attn.o_proj.input_scale"}) {
    tensors_[kLayer + name] = {"F32", {1}, BytesOf(std::vector{0.5f})};
  }
  EXPECT_EQ(Error(), error);
  tensors_[kUp + ".pre_quant_scale"] = {"F32", {1}, BytesOf(std::vector{0.5f})};
  ExpectRefused(R"(up_proj.pre_quant_scale" has no place)");
}

TEST_F(FormatTest, TakesZeroPointsBesideFp8OnlyIfTheyAreZero) {
  StartFrom("compressed-fp8-channel");
  const double error = Error();
  RawTensor& zeros = tensors_[kUp + ".weight_zero_point"];
  zeros = {"F8_E4M3", {32, 1}, std::string(32, 0)};
  EXPECT_EQ(Error(), error);
  zeros.bytes.back() = 1;
  ExpectRefused("weight_zero_point\" is not zero");
}

TEST_F(FormatTest, RefusesCodesAndScalesThatAreNotNumbers) {
  struct Case {
    const char* fixture;
    std::string tensor;
    std::string last_bytes;
  };
  for (const Case& one :
       std::vector<Case>{{"fp8-blocks-experts", kUp + ".weight", "\x7F"},
                         {"fp8-blocks-experts", kUp + ".weight", "\xFF"},
                         {"fp8-blocks-experts", kUp + ".weight_scale_inv", "\xC0\x7F"},
                         {"fp8-blocks-stacked", kLayer + "mlp.experts.down_proj_scale_inv", "\xFF"},
                         {"gpt-oss-mxfp4", kLayer + "mlp.experts.down_proj_scales", "\xFF"},
                         {"compressed-mxfp4", kUp + ".weight_scale", "\xFE"},
                         {"compressed-nvfp4-and-fp8", kUp + ".weight_scale", "\x7F"},
                         {"modelopt-nvfp4", kLayer + "mlp.up_proj.weight_scale_2", "\xC0\x7F"}}) {
    StartFrom(one.fixture);
    std::string& bytes = tensors_.at(one.tensor).bytes;
    bytes.replace(bytes.size() - one.last_bytes.size(), std::string::npos, one.last_bytes);
    ExpectRefused("holds a NaN or an infinity");
  }
  StartFrom("compressed-nvfp4-and-fp8");
  tensors_.at(kUp + ".weight_global_scale").bytes = BytesOf(std::vector{0.0f});
  ExpectRefused("too small to divide by");
}

TEST_F(FormatTest, RefusesTensorsThatAreMissingOrOfAnotherFormat) {
  StartFrom("fp8-blocks-experts");
  tensors_.at(kUp + ".weight").type = "F8_E5M2";
  ExpectRefused(R"(has type "F8_E5M2", but must be F8_E4M3)");
  StartFrom("fp8-blocks-experts");
  tensors_.erase(kUp + ".weight_scale_inv");
  ExpectRefused("no tensor \"" + kUp + ".weight_scale");
  StartFrom("fp8-blocks-experts");
  PatchSettings(R"("quant_method": "mxfp4")");
  ExpectRefused("looks like FP8, but the settings say MXFP4");
  StartFrom("gpt-oss-mxfp4");
  folder_.Patch("config.json", R"({"num_local_experts": 5})");
  ExpectRefused("but config.json calls for [5, ");
}

TEST_F(FormatTest, RefusesExpertsThatDisagree) {
  StartFrom("fp8-blocks-experts");
  tensors_.erase(kUp + ".weight_scale_inv");
  tensors_[kUp + ".weight"] = {"BF16", {32, 64}, std::string(size_t{2} * 32 * 64, 0)};
  ExpectRefused(kUp + ".weight\" is bf16, but ");
  StartFrom("gptq-experts");
  std::vector<int32_t> groups(64);
  for (int input = 0; input < 64; ++input) groups[input] = input % 2;
  tensors_.at(kUp + ".g_idx").bytes = BytesOf(groups);
  ExpectRefused("groups its inputs otherwise than its gate");
}

}  // namespace
}  // namespace weft
