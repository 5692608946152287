// Writes a Llama checkpoint with random 4-bit GPTQ weights, for measuring speed without a download.
//
//   write_random_model [--small] FOLDER
//
// It has the shape of Llama-3-8B (5.7 GB), or with --small one that the simulator can serve. The
// folder must exist, and still needs a tokenizer.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/half.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using std::to_string;

constexpr int kGroupSize = 128;

struct Shape {
  int layers;
  int hidden;
  int intermediate;
  int heads;
  int kv_heads;
  int vocabulary;
};

// A tensor repeats a run of words until it is full.
using Pattern = std::vector<uint32_t>;

struct Entry {
  std::string name;
  std::string_view dtype;
  std::vector<int> shape;
  const Pattern* pattern;

  size_t bytes() const {
    size_t count = dtype == "F16" ? 2 : 4;
    for (const int size : shape) count *= size;
    return count;
  }
};

// A prime, so that no two rows of a matrix are alike.
constexpr int kPatternWords = 1000003;

Pattern Halves(Random& random, float low, float high) {
  Pattern words(kPatternWords);
  for (uint32_t& word : words) {
    word = FloatToF16(random.Uniform(low, high));
    word |= uint32_t{FloatToF16(random.Uniform(low, high))} << 16;
  }
  return words;
}

// From 1 to 15, so that they centre on the zero point.
Pattern Codes(Random& random) {
  Pattern words(kPatternWords);
  for (uint32_t& word : words) {
    for (int i = 0; i < 8; ++i) word = word << 4 | (1 + random.Below(15));
  }
  return words;
}

std::string Header(const std::vector<Entry>& entries) {
  std::string json;
  size_t offset = 0;
  for (const Entry& entry : entries) {
    std::string shape;
    for (const int size : entry.shape) shape += (shape.empty() ? "" : ",") + to_string(size);
    json += (json.empty() ? "{\"" : ",\"") + entry.name + R"(":{"dtype":")" +
            std::string(entry.dtype) + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
            to_string(offset) + "," + to_string(offset + entry.bytes()) + "]}";
    offset += entry.bytes();
  }
  json += "}";
  json.resize(RoundUp(json.size(), size_t{8}), ' ');
  return json;
}

bool WriteWeights(const std::filesystem::path& path, const Shape& shape) {
  Random random(1);
  const Pattern codes = Codes(random);
  const Pattern zeros(kPatternWords, 0x77777777);  // GPTQ stores the zero point less one.
  const Pattern scales = Halves(random, 0.002f, 0.004f);
  const Pattern table = Halves(random, -0.04f, 0.04f);
  const Pattern gains = Halves(random, 0.9f, 1.1f);

  std::vector<Entry> entries = {
      {"model.embed_tokens.weight", "F16", {shape.vocabulary, shape.hidden}, &table},
      {"model.norm.weight", "F16", {shape.hidden}, &gains},
      {"lm_head.weight", "F16", {shape.vocabulary, shape.hidden}, &table}};
  const int kv_width = shape.hidden / shape.heads * shape.kv_heads;
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string prefix = "model.layers." + to_string(layer) + ".";
    const auto add_linear = [&](const std::string& name, int inputs, int outputs) {
      const int groups = inputs / kGroupSize;
      entries.push_back({prefix + name + ".qweight", "I32", {inputs / 8, outputs}, &codes});
      entries.push_back({prefix + name + ".qzeros", "I32", {groups, outputs / 8}, &zeros});
      entries.push_back({prefix + name + ".scales", "F16", {groups, outputs}, &scales});
    };
    entries.push_back({prefix + "input_layernorm.weight", "F16", {shape.hidden}, &gains});
    entries.push_back({prefix + "post_attention_layernorm.weight", "F16", {shape.hidden}, &gains});
    add_linear("self_attn.q_proj", shape.hidden, shape.hidden);
    add_linear("self_attn.k_proj", shape.hidden, kv_width);
    add_linear("self_attn.v_proj", shape.hidden, kv_width);
    add_linear("self_attn.o_proj", shape.hidden, shape.hidden);
    add_linear("mlp.gate_proj", shape.hidden, shape.intermediate);
    add_linear("mlp.up_proj", shape.hidden, shape.intermediate);
    add_linear("mlp.down_proj", shape.intermediate, shape.hidden);
  }

  std::ofstream file(path, std::ios::binary);
  const auto write = [&](const void* data, size_t bytes) {
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
  };
  const std::string header = Header(entries);
  const uint64_t header_bytes = header.size();
  write(&header_bytes, sizeof header_bytes);
  write(header.data(), header.size());
  for (const Entry& entry : entries) {
    // Each tensor starts somewhere else in its pattern.
    size_t first = random.Below(kPatternWords);
    for (size_t left = entry.bytes(); left > 0; first = 0) {
      const size_t bytes = std::min(left, (kPatternWords - first) * sizeof(uint32_t));
      write(entry.pattern->data() + first, bytes);
      left -= bytes;
    }
  }
  return file.flush().good();
}

bool WriteConfig(const std::filesystem::path& path, const Shape& shape) {
  std::ofstream file(path);
  file
      << R"({"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float16")"
      << R"(, "num_hidden_layers": )" << shape.layers << R"(, "hidden_size": )" << shape.hidden
      << R"(, "intermediate_size": )" << shape.intermediate << R"(, "num_attention_heads": )"
      << shape.heads << R"(, "num_key_value_heads": )" << shape.kv_heads << R"(, "vocab_size": )"
      << shape.vocabulary << R"(, "hidden_act": "silu", "max_position_embeddings": 8192)"
      << R"(, "rms_norm_eps": 1e-5, "rope_theta": 500000.0, "tie_word_embeddings": false)"
      << R"(, "bos_token_id": 1, "eos_token_id": 2, "quantization_config": {"quant_method": "gptq")"
      << R"(, "bits": 4, "sym": true, "desc_act": false, "group_size": )" << kGroupSize << "}}\n";
  return file.flush().good();
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const bool small = argc > 1 && std::string_view(argv[1]) == "--small";
  if (argc != (small ? 3 : 2)) {
    std::fputs("usage: write_random_model [--small] FOLDER\n", stderr);
    return 2;
  }
  const std::filesystem::path folder = argv[argc - 1];
  const weft::Shape shape =
      small ? weft::Shape{1, 128, 256, 2, 1, 2560} : weft::Shape{32, 4096, 14336, 32, 8, 128256};
  if (!weft::WriteConfig(folder / "config.json", shape) ||
      !weft::WriteWeights(folder / "model.safetensors", shape)) {
    std::perror(("write_random_model: " + folder.string()).c_str());
    return 1;
  }
}
