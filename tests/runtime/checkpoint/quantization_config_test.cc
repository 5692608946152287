#include "runtime/checkpoint/quantization_config.h"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "tests/runtime/checkpoint/scratch_folder.h"

namespace weft {
namespace {

// The members of a JSON object, and what their refusal must say.
using Cases = std::initializer_list<std::pair<const char*, const char*>>;

class QuantizationConfigTest : public testing::Test {
 protected:
  static absl::StatusOr<QuantizationConfig> ReadFrom(const std::string& file,
                                                     const std::string& members) {
    const ScratchFolder folder;
    folder.Write("config.json", "{}");
    folder.Write(file, "{" + members + "}");
    return ReadQuantizationConfig(folder.path());
  }

  static absl::StatusOr<QuantizationConfig> Read(const std::string& members) {
    return ReadFrom("config.json", R"("quantization_config": {)" + members + "}");
  }

  static void ExpectSays(const absl::Status& status, const std::string& words) {
    EXPECT_NE(status.message().find(words), std::string::npos) << words << " in " << status;
  }

  static void ExpectEachRefused(const std::string& common, Cases cases) {
    for (const auto& [members, words] : cases) ExpectSays(Read(common + members).status(), words);
  }
};

TEST_F(QuantizationConfigTest, RefusesOtherMethodsAndLayouts) {
  ExpectEachRefused(R"("quant_method": )",
                    {{R"("fbgemm_fp8")", "fbgemm_fp8"},
                     {R"("bitsandbytes")", "bitsandbytes"},
                     {R"("gptq", "bits": 5)", "2, 3, 4 or 8 bits"},
                     {R"("gptq", "checkpoint_format": "marlin")", "marlin"},
                     {R"("gptq", "is_marlin_format": true)", "Marlin"},
                     {R"("gptq", "pack_dtype": "int16")", "int32"},
                     {R"("awq", "version": "gemv")", "GEMM"},
                     {R"("auto-round", "packing_format": "auto_round:mlx")", "auto_round:mlx"},
                     {R"("auto-round")", "packing_format is missing"},
                     {R"("compressed-tensors", "format": "int-quantized")", "int-quantized"}});
}

TEST_F(QuantizationConfigTest, RefusesVariantsOfTheFloatFormats) {
  ExpectEachRefused(R"("quant_method": "fp8", )",
                    {{R"("fmt": "e5m2")", R"(fmt is "e5m2")"},
                     {R"("scale_fmt": "e4m3")", R"(scale_fmt is "e4m3")"},
                     {R"("expert_dtype": "fp4")", R"(expert_dtype is "fp4")"},
                     {R"("modules_to_convert": ["embed_tokens"])", "modules_to_convert is"},
                     {R"("weight_block_size": [128])", "outputs and inputs"},
                     {R"("weight_block_size": [0, 128])", "weight_block_size[0] is 0"},
                     {R"("weight_block_size": [16, 16])", "multiple of 32"}});
  ExpectEachRefused(
      R"("quant_method": "modelopt", "quant_algo": )",
      {{R"("NVFP4_AWQ")", R"(quant_algo is "NVFP4_AWQ")"},
       {R"(null)", "quant_algo is"},
       {R"("NVFP4", "group_size": 32)", "groups of 16"},
       {R"("NVFP4", "pre_quant_scale": true)", "pre_quant_scale is"},
       {R"("MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "INT8_SQ"}})", "INT8_SQ"}});
  const auto expect_refused = [](const std::string& format, const std::string& weights,
                                 const char* words) {
    ExpectSays(Read(R"("quant_method": "compressed-tensors", "format": ")" + format +
                    R"(", "config_groups": {"g": {"weights": {)" + weights + "}}}")
                   .status(),
               words);
  };
  expect_refused("naive-quantized", R"("type": "int")", R"(type is "int")");
  expect_refused("float-quantized", R"("type": "float", "symmetric": false)", "symmetric is false");
  expect_refused("float-quantized", R"("type": "float", "strategy": "token")", "strategy is");
  expect_refused("float-quantized", R"("type": "float", "actorder": "group")", "actorder is");
  expect_refused("nvfp4-pack-quantized", R"("type": "float", "num_bits": 6)", "num_bits is 6");
  expect_refused("mxfp4-pack-quantized", R"("type": "float", "num_bits": 4, "group_size": 16)",
                 "groups of 32");
  expect_refused("mxfp8-quantized", R"("type": "float")", "mxfp8-quantized");
  expect_refused("mixed-precision", R"("type": "float")", "mixed-precision");
}

TEST_F(QuantizationConfigTest, KnowsWhichModulesEachToolLeavesInFloat) {
  const std::string query = "model.layers.1.self_attn.q_proj";
  for (const char* settings :
       {R"("quant_method": "fp8", "modules_to_not_convert": ["language_model.model.layers.1"])",
        R"("quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn", "mlp.gate"])",
        R"("quant_method": "awq", "modules_to_not_convert": ["q_proj"])",
        R"("quant_method": "gptq", "dynamic": {"-:.*[.]1[.]self": {}, "-:(": {}})",
        R"("quant_algo": "NVFP4", "ignore": ["model.language_model.layers.1.self_attn*"])",
        R"("quant_algo": "MIXED_PRECISION",
              "quantized_layers": {"model.layers.10.mlp": {"quant_algo": "FP8"}})",
        R"("quant_method": "compressed-tensors", "format": "pack-quantized",
              "ignore": ["re:(?!.*mlp).*_proj$"], "config_groups": {"g": {"targets": ["Linear"]}})"}) {
    const QuantizationConfig config = Read(settings).value();
    EXPECT_EQ(config.SchemeOf(query), nullptr) << settings;
    EXPECT_NE(config.SchemeOf("model.layers.10.mlp.gate_proj"), nullptr) << settings;
  }
}

TEST_F(QuantizationConfigTest, RefusesByNameEachKeyThatChangesTheArithmetic) {
  const Cases cases = {
      {R"("activation": "w4afp8")", R"(activation is "w4afp8")"},
      {R"("activation": {"mode": "w4a_nvfp4"})", "activation is an object"},
      {R"("rotation": "hadamard")", R"(rotation is "hadamard")"},
      {R"("rotation_config": {"block_size": 32})", "rotation_config is"},
      {R"("rotation_configs": [{}])", "rotation_configs is"},
      {R"("spinquant_config": {"r1": true})", "spinquant_config is"},
      {R"("adapter": {"rank": 32})", "adapter is"},
      {R"("act_bits": 8)", "act_bits is 8"},
      {R"("data_type": "mx_fp")", R"(data_type is "mx_fp")"},
      {R"("super_bits": 6)", "super_bits is 6"},
      {R"("static_kv_dtype": "fp8")", "static_kv_dtype is"},
      {R"("static_attention_dtype": "fp8")", "static_attention_dtype is"},
      {R"("dynamic": {"q_proj": {"pack_dtype": "int8"}})", "dynamic.q_proj.pack_dtype is"},
      {R"("dynamic": {"q_proj": {"bits": 6}})", "dynamic.q_proj.bits is 6"},
      {R"("extra_config": {"q_proj": {"act_bits": 4}})", "extra_config.q_proj.act_bits is 4"}};
  for (const std::string method :
       {R"("quant_method": "gptq", )", R"("quant_method": "awq", )",
        R"("quant_method": "auto-round", "packing_format": "auto_round:auto_gptq", )"}) {
    ExpectEachRefused(method, cases);
    const auto idle = Read(method + R"("activation": null, "rotation": false, "adapter": {},
        "act_bits": 16, "data_type": "int", "extra_config": {"a": {"bits": 16, "data_type": "fp"}})");
    EXPECT_TRUE(idle.ok()) << idle.status();
  }
  ExpectSays(ReadFrom("quantize_config.json", R"("bits": 4, "activation": "w4afp8")").status(),
             "quantize_config.json: activation is");
  ExpectEachRefused(
      R"("quant_method": "compressed-tensors", "format": "pack-quantized", )",
      {{R"("transform_config": {"a": 1})", "transform_config is"},
       {R"("config_groups": {"g": {"format": "lut-b"}})", "g.format"},
       {R"("config_groups": {"g": {"input_activations": {"a": 1}}})", "weight-only"}});
}

TEST_F(QuantizationConfigTest, DoesNotTakeAnUnnamedMethodForGptq) {
  ExpectEachRefused("", {{R"("quant_algo": "W4A16_AWQ", "group_size": 128)", "ModelOpt"},
                         {R"("load_in_8bit": true)", "bitsandbytes"},
                         {R"("bits": 4, "group_size": 64)", "quant_method is missing"}});
  ExpectSays(ReadFrom("hf_quant_config.json", R"("producer": {"name": "modelopt"},
                                                 "quantization": {"quant_algo": "INT8_SQ"})")
                 .status(),
             "ModelOpt");
  ExpectSays(ReadFrom("quant_config.json", R"("weight_quant_params": {"nbits": 4})").status(),
             "quant_method is missing");
  const std::string mlx = R"("quantization": {"group_size": 64, "bits": 4})";
  ExpectSays(ReadFrom("config.json", mlx).status(), "MLX");
  ExpectSays(ReadFrom("config.json", mlx + R"(, "quantization_config": {"bits": 4})").status(),
             "MLX");
}

TEST_F(QuantizationConfigTest, KnowsTheFirstFilesOfAutoGptqAndAutoAwq) {
  const std::string gptq = R"("bits": 4, "group_size": 128)";
  EXPECT_EQ(ReadFrom("quantize_config.json", gptq).value().format, WeightFormat::kGptq);
  EXPECT_EQ(Read(gptq + R"(, "desc_act": false)").value().format, WeightFormat::kGptq);
  const std::string awq = R"("zero_point": true, "q_group_size": 128, "w_bit": 4)";
  EXPECT_EQ(ReadFrom("quant_config.json", awq).value().format, WeightFormat::kAwq);
}

}  // namespace
}  // namespace weft
