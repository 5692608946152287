// Layers of every shape that a format allows, packed here from the formats' descriptions. That real
// quantizers write the same is shown by the model tests, whose fixtures those tools made.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/half.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using Words = std::vector<uint32_t>;

struct Shape {
  int inputs = 64;
  int outputs = 8;
  int bits = 4;
  int group_size = 32;
  bool act_order = false;
  bool symmetric = false;
};

// A quantized layer with nothing packed.
struct Layer : Shape {
  explicit Layer(const Shape& shape, uint64_t seed = 1)
      : Shape(shape), groups(CeilDiv(inputs, group_size)) {
    Random random(seed);
    const std::vector<int32_t> rank = random.Permutation(inputs);
    for (int k = 0; k < inputs; ++k) group_of.push_back((act_order ? rank[k] : k) / group_size);
    for (int i = 0; i < inputs * outputs; ++i) codes.push_back(random.Below(1 << bits));
    for (int i = 0; i < groups * outputs; ++i) {
      zeros.push_back(symmetric ? 1 << (bits - 1) : random.Below(1 << bits));
    }
    scales = random.Floats(groups * outputs, 0.01f, 1);
  }

  // [outputs, inputs]
  std::vector<float> Weights() const {
    std::vector<float> weights;
    for (int n = 0; n < outputs; ++n) {
      for (int k = 0; k < inputs; ++k) {
        const int at = group_of[k] * outputs + n;
        weights.push_back(scales[at] * static_cast<float>(codes[k * outputs + n] - zeros[at]));
      }
    }
    return weights;
  }

  int groups;
  std::vector<int32_t> group_of;
  std::vector<int> codes;  // [inputs, outputs]
  std::vector<int> zeros;  // [groups, outputs], as are the scales.
  std::vector<float> scales;
};

template <typename T>
std::vector<T> Turned(const std::vector<T>& values, size_t columns) {
  const size_t rows = values.size() / columns;
  std::vector<T> turned(values.size());
  for (size_t i = 0; i < values.size(); ++i) turned[i % columns * rows + i / columns] = values[i];
  return turned;
}

// Makes a stream of bits of each row, one bit at a time.
Words PackRows(const std::vector<int>& values, int columns, int bits) {
  const size_t row_words = CeilDiv(columns * bits, 32);
  Words words(values.size() / columns * row_words);
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t bit = 0; bit < bits; ++bit) {
      const size_t place = i % columns * bits + bit;
      words[i / columns * row_words + place / 32] |= (values[i] >> bit & 1u) << place % 32;
    }
  }
  return words;
}

template <typename T>
RawTensor WithRows(int64_t rows, const char* type, const std::vector<T>& values) {
  return {type, {rows, static_cast<int64_t>(values.size()) / rows}, BytesOf(values)};
}

RawTensors AsGptq(const Layer& layer, int zero_offset = 0, const std::string& name = "a") {
  const int words = CeilDiv(layer.inputs * layer.bits, 32);
  const Words columns = PackRows(Turned(layer.codes, layer.outputs), layer.inputs, layer.bits);
  std::vector<int> zeros = layer.zeros;
  for (int& zero : zeros) zero += zero_offset;
  return {
      {name + ".qweight", WithRows(words, "I32", Turned(columns, words))},
      {name + ".qzeros", WithRows(layer.groups, "I32", PackRows(zeros, layer.outputs, layer.bits))},
      {name + ".scales", WithRows(layer.groups, "F32", layer.scales)},
      {name + ".g_idx", {"I32", {layer.inputs}, BytesOf(layer.group_of)}}};
}

RawTensors AsAwq(const Layer& layer) {
  const auto pack = [&](const std::vector<int>& values) {
    constexpr std::array kOrder = {0, 2, 4, 6, 1, 3, 5, 7};
    std::vector<int> shuffled(values.size());
    for (size_t i = 0; i < values.size(); ++i) shuffled[i] = values[i / 8 * 8 + kOrder[i % 8]];
    return PackRows(shuffled, layer.outputs, 4);
  };
  return {{"a.qweight", WithRows(layer.inputs, "I32", pack(layer.codes))},
          {"a.qzeros", WithRows(layer.groups, "I32", pack(layer.zeros))},
          {"a.scales", WithRows(layer.groups, "F32", layer.scales)}};
}

RawTensors AsCompressedTensors(const Layer& layer) {
  const Words rows = PackRows(Turned(layer.codes, layer.outputs), layer.inputs, layer.bits);
  RawTensors tensors = {
      {"a.weight_packed", WithRows(layer.outputs, "I32", rows)},
      {"a.weight_scale", WithRows(layer.outputs, "F32", Turned(layer.scales, layer.outputs))}};
  if (!layer.symmetric) {
    const int words = CeilDiv(layer.outputs * layer.bits, 32);
    tensors["a.weight_zero_point"] =
        WithRows(words, "I32", Turned(PackRows(layer.zeros, layer.outputs, layer.bits), words));
  }
  if (layer.act_order) tensors["a.weight_g_idx"] = {"I32", {layer.inputs}, BytesOf(layer.group_of)};
  return tensors;
}

class FormatsTest : public testing::Test {
 protected:
  // Reads the layers a, b, c... as one projection.
  absl::StatusOr<std::vector<LinearWeights>> Read(const RawTensors& tensors, const Shape& shape,
                                                  const std::string& settings, int layers = 1,
                                                  std::optional<int> bits = {}) const {
    folder_.Write("config.json", absl::StrCat(R"({"quantization_config": {)", settings, "}}"));
    folder_.WriteTensors(tensors);
    WEFT_ASSIGN_OR_RETURN(const QuantizationConfig config, ReadQuantizationConfig(folder_.path()));
    WEFT_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(folder_.path(), config));
    LayerFinder finder(checkpoint);
    std::vector<StoredLinear> stored;
    for (const char name : std::string("abc").substr(0, layers)) {
      stored.push_back(finder.Linear({name}, shape.inputs, shape.outputs, false));
    }
    WEFT_RETURN_IF_ERROR(finder.Finish());
    TensorReader reader(2);
    return ReadFused(stored, bits, config, reader);
  }

  void ExpectReads(const Layer& layer, const RawTensors& tensors, const std::string& settings) {
    SCOPED_TRACE(absl::StrCat(layer.inputs, " inputs, ", layer.bits, " bits, groups of ",
                              layer.group_size, ", act-order ", layer.act_order, ", ", settings));
    const auto fused = Read(tensors, layer, settings);
    ASSERT_TRUE(fused.ok()) << fused.status();
    const auto& matrix = std::get<QuantizedMatrix>(fused->at(0).matrix);
    EXPECT_EQ(matrix.stored_rows() % QuantizedMatrix::kRowMultiple, 0);
    EXPECT_EQ(matrix.group_size % QuantizedMatrix::kRowMultiple, 0);
    EXPECT_EQ(matrix.scales.size(), static_cast<size_t>(matrix.groups()) * matrix.outputs);
    EXPECT_TRUE(reference::Dequantize(matrix).values == layer.Weights());
    if (layer.symmetric) {
      EXPECT_EQ(std::ranges::count(matrix.zeros, 1 << (matrix.bits - 1)), matrix.zeros.size());
    }
  }

  void ExpectRefuses(const RawTensors& tensors, const Shape& shape, const std::string& settings,
                     const std::string& cause, std::optional<int> bits = {}) {
    const absl::Status status = Read(tensors, shape, settings, 1, bits).status();
    EXPECT_NE(status.message().find(cause), std::string::npos) << cause << " in " << status;
  }

 private:
  ScratchFolder folder_;
};

constexpr const char* kGptq = R"("quant_method": "gptq")";
constexpr const char* kGptqV2 = R"("quant_method": "gptq", "checkpoint_format": "gptq_v2")";

std::string ByGptqModel(const std::string& version) {
  return R"("method": "gptq", "meta": {"quantizer": ["optimum:1.2", "gptqmodel:)" + version +
         "\"]}";
}

TEST(PackRowsTest, GivesTheWordsThatAutoGptqGives) {
  std::vector<int> values(32);
  for (int i = 0; i < 32; ++i) values[i] = i % 8;
  EXPECT_EQ(PackRows(values, 32, 3), (Words{0x88FAC688, 0xC688FAC6, 0xFAC688FA}));
  EXPECT_EQ(PackRows(values, 32, 4), Words(4, 0x76543210));
}

TEST_F(FormatsTest, ReadsGptqOfEveryWidthGroupAndOrder) {
  for (const int bits : {2, 3, 4, 8}) {
    for (const auto& [inputs, group_size] :
         {std::pair(256, 64), {192, 128}, {96, 96}, {64, 16}, {96, 48}, {72, 32}}) {
      for (const bool act_order : {false, true}) {
        const Layer layer({inputs, 40, bits, group_size, act_order, /*symmetric=*/inputs == 192});
        ExpectReads(layer, AsGptq(layer), kGptqV2);
        ExpectReads(layer, AsGptq(layer, -1), kGptq);
      }
    }
  }
}

TEST_F(FormatsTest, UndoesEachWritersWrapOfZero) {
  Layer layer({.inputs = 32});
  layer.zeros = {5, 0, 9, 3, 8, 8, 8, 8};
  RawTensors tensors = AsGptq(layer);
  for (const auto& [word, settings] : {std::pair<uint32_t, std::string>(0x88883905, kGptqV2),
                                       {0x777728F4, kGptq},
                                       {0x777727F4, ByGptqModel("2.2.0")}}) {
    tensors["a.qzeros"].bytes = BytesOf(Words{word});
    ExpectReads(layer, tensors, settings);
  }
}

TEST_F(FormatsTest, KnowsGptqModelsEarlyThreeBitZeros) {
  const Layer symmetric({.inputs = 32, .outputs = 32, .bits = 3, .symmetric = true});
  RawTensors tensors = AsGptq(symmetric);
  tensors["a.qzeros"].bytes = BytesOf(Words{0x00000000, 0xB6DB6DB7, 0x49249249});
  ExpectReads(symmetric, tensors, ByGptqModel("5.4.2"));

  const Layer asymmetric({.outputs = 32, .bits = 3});
  ExpectReads(asymmetric, AsGptq(asymmetric, -1), ByGptqModel("7.0.0"));
  ExpectRefuses(AsGptq(asymmetric, -1), asymmetric, ByGptqModel("5.4.2"), "GPTQModel before 6.2");
}

TEST_F(FormatsTest, RefusesMislabelledZeroPoints) {
  for (const int bits : {2, 3, 4, 8}) {
    const Layer layer({.outputs = 32, .bits = bits, .symmetric = true});
    ExpectRefuses(AsGptq(layer), layer, kGptq, "checkpoint_format to gptq_v2 ");
    ExpectRefuses(AsGptq(layer), layer, ByGptqModel("7.0.0"), "checkpoint_format to gptq_v2 ");
    ExpectRefuses(AsGptq(layer, -1), layer, kGptqV2, "checkpoint_format to gptq ");
  }
}

TEST_F(FormatsTest, HoldsSettingsThatSaySymmetricToIt) {
  Layer layer({});
  std::ranges::fill(layer.zeros, 1);  // Stored as all zeros.
  const std::string symmetric = absl::StrCat(kGptq, R"(, "sym": true, )");
  ExpectRefuses(AsGptq(layer, -1), layer, symmetric + R"("dynamic": {})", "not symmetric");
  ExpectReads(layer, AsGptq(layer, -1), symmetric + R"("dynamic": {"a": {"sym": false}})");
}

TEST_F(FormatsTest, TakesGroupsFromTheSettingsOnlyWithoutGroupIndex) {
  const Layer layer({.inputs = 192, .group_size = 128});  // Two groups, but not of 96.
  RawTensors tensors = AsGptq(layer, -1);
  const std::string gptq = absl::StrCat(kGptq, ", ");
  ExpectReads(layer, tensors, gptq + R"("bits": 8, "group_size": 32)");
  tensors.erase("a.g_idx");
  ExpectReads(layer, tensors, gptq + R"("wbits": 4, "q_group_size": 128)");
  ExpectReads(layer, tensors,
              gptq + R"("group_size": 128, "desc_act": true, "static_groups": true)");
  ExpectReads(layer, tensors, gptq + R"("group_size": 32, "dynamic": {"a": {"group_size": 128}})");
  ExpectRefuses(tensors, layer, gptq + R"("group_size": 96, "dynamic": {"a": {"group_size": 128}})",
                "group_size does not explain");
  ExpectRefuses(tensors, layer, gptq + R"("group_size": 32)", "group_size does not explain");
  ExpectRefuses(tensors, layer, gptq + R"("group_size": 128, "desc_act": true)", "has no g_idx");
}

TEST_F(FormatsTest, RefusesDamagedGroupsAndScales) {
  for (const int32_t group : {-1, 2, std::numeric_limits<int32_t>::max()}) {
    Layer layer({});
    layer.group_of[5] = group;
    ExpectRefuses(AsGptq(layer), layer, kGptqV2, "does not share the inputs evenly");
  }
  Layer layer({});
  layer.scales[3] = std::nanf("");
  ExpectRefuses(AsGptq(layer), layer, kGptqV2, "holds a NaN");
  std::ranges::fill(layer.group_of, 0);
  ExpectRefuses(AsGptq(layer), layer, kGptqV2, "does not share the inputs evenly");
}

TEST_F(FormatsTest, ReadsAwq) {
  for (const int group_size : {16, 64}) {
    const Layer layer({.inputs = 128, .outputs = 24, .group_size = group_size});
    const std::string size = absl::StrCat(group_size);
    ExpectReads(layer, AsAwq(layer), R"("quant_method": "awq", "group_size": )" + size);
    ExpectReads(layer, AsAwq(layer), R"("version": "GEMM", "w_bit": 4, "q_group_size": )" + size);
  }
}

TEST_F(FormatsTest, ReadsCompressedTensors) {
  const std::string settings = R"("quant_method": "compressed-tensors", "format": "pack-quantized",
                                  "config_groups": {"all": {"weights": {"group_size": 64,
                                                                        "actorder": false}}})";
  for (const int bits : {4, 8}) {
    for (const Shape& shape : {Shape{160, 42, bits, 64, false, true},
                               Shape{160, 42, bits, 64, true}, Shape{72, 40, bits, 72}}) {
      const Layer layer(shape);
      ExpectReads(layer, AsCompressedTensors(layer), settings);
    }
  }
}

TEST_F(FormatsTest, FusesNeighboursOnlyIfTheirQuantizationAgrees) {
  const Layer first({.act_order = true});
  Layer second({}, 2);
  second.group_of = first.group_of;
  Layer wider({.bits = 8}, 3);
  wider.group_of = first.group_of;
  for (const Layer& third : {wider, Layer({.act_order = true}, 4), Layer({.group_size = 64})}) {
    RawTensors tensors = AsGptq(first, 0, "a");
    tensors.merge(AsGptq(second, 0, "b"));
    tensors.merge(AsGptq(third, 0, "c"));
    const auto fused = Read(tensors, first, kGptqV2, 3);
    ASSERT_TRUE(fused.ok()) << fused.status();
    ASSERT_EQ(fused->size(), 2);
    std::vector<float> both = first.Weights();
    for (const float weight : second.Weights()) both.push_back(weight);
    EXPECT_TRUE(reference::Dequantize(fused->at(0).matrix).values == both);
    EXPECT_TRUE(reference::Dequantize(fused->at(1).matrix).values == third.Weights());
  }
}

TEST_F(FormatsTest, ReadsFp8InBlocksWithShortEdges) {
  const Shape shape{.inputs = 200, .outputs = 130};
  const std::vector<float> scales = {2, 3, 5, 7};
  const RawTensors tensors = {
      {"a.weight", {"F8_E4M3", {130, 200}, std::string(size_t{130} * 200, 0x3C)}},  // 1.5
      {"a.weight_scale_inv", WithRows(2, "F32", scales)}};
  const auto fused =
      Read(tensors, shape, R"("quant_method": "fp8", "weight_block_size": [128, 128])");
  ASSERT_TRUE(fused.ok()) << fused.status();
  const reference::HostMatrix weights = reference::Dequantize(fused->at(0).matrix);
  for (int n = 0; n < shape.outputs; ++n) {
    for (int k = 0; k < shape.inputs; ++k) {
      ASSERT_EQ(weights[n][k], 1.5f * scales[n / 128 * 2 + k / 128]) << n << ", " << k;
    }
  }
}

TEST_F(FormatsTest, QuantizesEachWeightToItsNearestStep) {
  for (const int inputs : {576, 40}) {
    const Shape shape{.inputs = inputs, .outputs = 37};
    reference::HostMatrix weights = Random(1).Values(shape.outputs, inputs);
    std::ranges::fill(weights[0], 0);
    for (float& weight : weights[1]) weight *= 1e-3f;  // Its scales are subnormal in f16.
    for (float& weight : weights[2]) weight = std::abs(weight);
    const RawTensors tensors = {{"a.weight", WithRows(shape.outputs, "F32", weights.values)}};
    for (const int bits : {4, 8}) {
      const auto fused = Read(tensors, shape, "", 1, bits);
      ASSERT_TRUE(fused.ok()) << fused.status();
      const auto& matrix = std::get<QuantizedMatrix>(fused->at(0).matrix);
      const reference::HostMatrix held = reference::Dequantize(matrix);
      EXPECT_EQ(std::ranges::count(matrix.zeros, 1 << (bits - 1)), matrix.zeros.size());
      for (int i = 0; i < weights.values.size(); ++i) {
        const int n = i / inputs;
        const int k = i % inputs;
        const float scale = matrix.scales[k / matrix.group_size * shape.outputs + n];
        ASSERT_EQ(scale, F16ToFloat(FloatToF16(scale)));
        ASSERT_LE(std::abs(scale), bits == 8 ? 1.001 / 127 : 1.001 / 8);
        // Four bits reach 8 steps one way and 7 the other, and a subnormal scale is coarse.
        const int steps = std::abs(matrix.code(k, n) - (1 << (bits - 1)));
        const bool may_clip = steps == (bits == 8 ? 127 : 7);
        ASSERT_LE(steps, 127);
        ASSERT_NEAR(held[n][k], weights[n][k], (may_clip ? 1.01 : 0.501) * std::abs(scale));
      }
    }
  }
}

TEST_F(FormatsTest, RefusesToQuantizeWhatNoScaleHolds) {
  std::vector<float> weights(512, 1);
  weights[100] = 1e10f;
  for (const int bits : {4, 8}) {
    ExpectRefuses({{"a.weight", WithRows(8, "F32", weights)}}, {}, "", "too large", bits);
  }
}

TEST_F(FormatsTest, RefusesAWeightThatIsNotFiniteWhereverItLies) {
  struct Type {
    const char* name;
    size_t bytes;
    uint32_t infinity;
    uint32_t sign;
  };
  const Shape shape{.inputs = 1027, .outputs = 129};  // Several pieces, and an odd tail.
  const size_t count = static_cast<size_t>(shape.inputs) * shape.outputs;
  for (const Type& type : {Type{"F32", 4, 0x7F800000, 0x80000000}, Type{"F16", 2, 0x7C00, 0x8000},
                           Type{"BF16", 2, 0x7F80, 0x8000}}) {
    const auto with = [&](size_t index, uint32_t value) {
      std::string bytes(count * type.bytes, '\0');
      bytes.replace(index * type.bytes, type.bytes, BytesOf(Words{value}), 0, type.bytes);
      return RawTensors{{"a.weight", {type.name, {shape.outputs, shape.inputs}, bytes}}};
    };
    const uint32_t largest = type.infinity - 1;
    EXPECT_TRUE(Read(with(7, largest), shape, "").ok()) << type.name;
    for (const size_t index : {size_t{0}, count / 2, count - 1}) {
      for (const uint32_t bad : {type.infinity, type.infinity | type.sign, type.infinity + 1}) {
        for (const std::optional<int> bits : {std::optional<int>(), {8}, {4}}) {
          ExpectRefuses(with(index, bad), shape, "", R"("a.weight" holds a NaN or an inf)", bits);
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft
