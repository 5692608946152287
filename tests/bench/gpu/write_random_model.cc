// Writes a checkpoint with random 4-bit weights, for measuring speed without a download.
//
//   write_random_model [--small] NAME FOLDER
//
// It has the shape of llama-3-8b (GPTQ, 5.7 GB), qwen3-30b-a3b (GPTQ, 17 GB) or gpt-oss-20b (MXFP4,
// 14 GB), or with --small one of that family that the simulator can serve. The folder must exist,
// and still needs a tokenizer.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "tests/bench/gpu/random_weights.h"

namespace weft {
namespace {

using Json = nlohmann::json;

struct Shape {
  int layers;
  int hidden;
  int width;  // Of the MLP, or of one expert.
  int heads;
  int kv_heads;
  int head_size;
  int vocabulary;
  int experts = 0;
  int chosen = 0;
};

constexpr Shape kSmall{1, 128, 256, 2, 1, 64, 2560, 4, 2};

struct Projection {
  std::string module;
  int inputs;
  int outputs;
};

std::vector<Projection> AttentionOf(const std::string& layer, const Shape& shape) {
  return {{layer + "self_attn.q_proj", shape.hidden, shape.heads * shape.head_size},
          {layer + "self_attn.k_proj", shape.hidden, shape.kv_heads * shape.head_size},
          {layer + "self_attn.v_proj", shape.hidden, shape.kv_heads * shape.head_size},
          {layer + "self_attn.o_proj", shape.heads * shape.head_size, shape.hidden}};
}

void AddGptqAttention(RandomWeights& weights, const std::string& layer, const Shape& shape) {
  for (const auto& [module, inputs, outputs] : AttentionOf(layer, shape)) {
    weights.AddGptq(module, inputs, outputs);
  }
}

void AddGptqMlp(RandomWeights& weights, const std::string& module, const Shape& shape) {
  weights.AddGptq(module + ".gate_proj", shape.hidden, shape.width);
  weights.AddGptq(module + ".up_proj", shape.hidden, shape.width);
  weights.AddGptq(module + ".down_proj", shape.width, shape.hidden);
}

void AddLlamaLayer(RandomWeights& weights, const std::string& layer, const Shape& shape) {
  AddGptqAttention(weights, layer, shape);
  AddGptqMlp(weights, layer + "mlp", shape);
}

void AddQwenLayer(RandomWeights& weights, const std::string& layer, const Shape& shape) {
  AddGptqAttention(weights, layer, shape);
  weights.AddNorm(layer + "self_attn.q_norm", shape.head_size);
  weights.AddNorm(layer + "self_attn.k_norm", shape.head_size);
  weights.AddFloats(layer + "mlp.gate.weight", {shape.experts, shape.hidden});
  for (int expert = 0; expert < shape.experts; ++expert) {
    AddGptqMlp(weights, layer + "mlp.experts." + std::to_string(expert), shape);
  }
}

void AddGptOssLayer(RandomWeights& weights, const std::string& layer, const Shape& shape) {
  std::vector<Projection> floats = AttentionOf(layer, shape);
  floats.push_back({layer + "mlp.router", shape.hidden, shape.experts});
  for (const auto& [module, inputs, outputs] : floats) {
    weights.AddFloats(module + ".weight", {outputs, inputs});
    weights.AddFloats(module + ".bias", {outputs});
  }
  weights.AddFloats(layer + "self_attn.sinks", {shape.heads});
  const Projection stacks[] = {{layer + "mlp.experts.gate_up_proj", shape.hidden, 2 * shape.width},
                               {layer + "mlp.experts.down_proj", shape.width, shape.hidden}};
  for (const auto& [name, inputs, outputs] : stacks) {
    weights.AddMxFp4Stack(name, shape.experts, inputs, outputs);
    weights.AddFloats(name + "_bias", {shape.experts, outputs});
  }
}

Json GptqConfig() {
  return {{"quant_method", "gptq"},
          {"bits", 4},
          {"sym", true},
          {"desc_act", false},
          {"group_size", RandomWeights::kGptqGroup}};
}

Json LlamaConfig(const Shape&) {
  return {{"model_type", "llama"}, {"dtype", "float16"}, {"quantization_config", GptqConfig()}};
}

Json QwenConfig(const Shape& shape) {
  return {{"model_type", "qwen3_moe"},
          {"dtype", "float16"},
          {"num_experts", shape.experts},
          {"num_experts_per_tok", shape.chosen},
          {"moe_intermediate_size", shape.width},
          {"norm_topk_prob", true},
          {"quantization_config", GptqConfig()}};
}

Json GptOssConfig(const Shape& shape) {
  return {{"model_type", "gpt_oss"},
          {"dtype", "bfloat16"},
          {"num_local_experts", shape.experts},
          {"num_experts_per_tok", shape.chosen},
          {"sliding_window", 128},
          {"quantization_config", {{"quant_method", "mxfp4"}}}};
}

struct Model {
  std::string_view name;
  Shape shape;
  Json (*config)(const Shape&);
  void (*add_layer)(RandomWeights&, const std::string& layer, const Shape&);
};

constexpr Model kModels[] = {
    {"llama-3-8b", {32, 4096, 14336, 32, 8, 128, 128256}, LlamaConfig, AddLlamaLayer},
    {"qwen3-30b-a3b", {48, 2048, 768, 32, 4, 128, 151936, 128, 8}, QwenConfig, AddQwenLayer},
    {"gpt-oss-20b", {24, 2880, 2880, 64, 8, 64, 201088, 32, 4}, GptOssConfig, AddGptOssLayer}};

bool WriteConfig(const std::filesystem::path& path, const Model& model, const Shape& shape) {
  Json config = model.config(shape);
  config.update({{"num_hidden_layers", shape.layers},
                 {"hidden_size", shape.hidden},
                 {"intermediate_size", shape.width},
                 {"num_attention_heads", shape.heads},
                 {"num_key_value_heads", shape.kv_heads},
                 {"head_dim", shape.head_size},
                 {"vocab_size", shape.vocabulary},
                 {"max_position_embeddings", 8192},
                 {"rms_norm_eps", 1e-5},
                 {"rope_theta", 500000.0},
                 {"tie_word_embeddings", false},
                 {"bos_token_id", 1},
                 {"eos_token_id", 2}});
  std::ofstream file(path);
  return (file << config << "\n").flush().good();
}

bool WriteWeights(const std::filesystem::path& path, const Model& model, const Shape& shape) {
  RandomWeights weights;
  weights.AddFloats("model.embed_tokens.weight", {shape.vocabulary, shape.hidden});
  weights.AddFloats("lm_head.weight", {shape.vocabulary, shape.hidden});
  weights.AddNorm("model.norm", shape.hidden);
  for (int index = 0; index < shape.layers; ++index) {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    weights.AddNorm(layer + "input_layernorm", shape.hidden);
    weights.AddNorm(layer + "post_attention_layernorm", shape.hidden);
    model.add_layer(weights, layer, shape);
  }
  return weights.Write(path);
}

int Run(int argc, char** argv) {
  const bool small = argc > 1 && std::string_view(argv[1]) == "--small";
  const std::string_view name = argc == (small ? 4 : 3) ? argv[argc - 2] : "";
  const Model* model = std::ranges::find(kModels, name, &Model::name);
  if (model == std::end(kModels)) {
    std::fputs("usage: write_random_model [--small] llama-3-8b|qwen3-30b-a3b|gpt-oss-20b FOLDER\n",
               stderr);
    return 2;
  }
  const std::filesystem::path folder = argv[argc - 1];
  const Shape& shape = small ? kSmall : model->shape;
  if (!WriteConfig(folder / "config.json", *model, shape) ||
      !WriteWeights(folder / "model.safetensors", *model, shape)) {
    std::perror(("write_random_model: " + folder.string()).c_str());
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) { return weft::Run(argc, argv); }
