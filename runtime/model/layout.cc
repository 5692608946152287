#include "runtime/model/layout.h"

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

using LinearSource = absl::FunctionRef<StoredLinear(const std::string& module, int inputs,
                                                    int outputs, bool biased)>;
using NormSource = absl::FunctionRef<StoredNorm(const std::string& module, int size)>;

std::vector<StoredBlock> DescribeBlocks(const ModelConfig& config, LinearSource linear,
                                        NormSource norm) {
  const TensorNames& names = config.names;
  const Biases& biases = config.biases;
  const int hidden = config.hidden_size;
  const int queries = config.attention.query_heads * config.attention.head_size;
  const int keys = config.attention.kv_heads * config.attention.head_size;
  std::vector<StoredBlock> blocks(config.layers);
  for (int number = 0; StoredBlock & block : blocks) {
    const std::string prefix = absl::StrCat(names.blocks, number++, ".");
    block.attention_norm = norm(prefix + names.attention_norm, hidden);
    block.qkv = {linear(prefix + names.query, hidden, queries, biases.qkv),
                 linear(prefix + names.key, hidden, keys, biases.qkv),
                 linear(prefix + names.value, hidden, keys, biases.qkv)};
    if (!names.query_norm.empty()) {
      block.query_norm = norm(prefix + names.query_norm, config.attention.head_size);
      block.key_norm = norm(prefix + names.key_norm, config.attention.head_size);
    }
    block.attention_output =
        linear(prefix + names.attention_output, queries, hidden, biases.attention_output);
    if (!names.mlp_norm.empty()) block.mlp_norm = norm(prefix + names.mlp_norm, hidden);
    if (!names.gate.empty()) {
      block.mlp_input.push_back(linear(prefix + names.gate, hidden, config.mlp_size, biases.mlp));
    }
    block.mlp_input.push_back(linear(prefix + names.up, hidden, config.mlp_size, biases.mlp));
    block.mlp_output = linear(prefix + names.down, config.mlp_size, hidden, biases.mlp);
  }
  return blocks;
}

// A tied checkpoint may hold the table under either name, or under both.
void FindEmbeddingAndHead(const ModelConfig& config, LayerFinder& finder, ModelLayout& layout) {
  const TensorNames& names = config.names;
  const bool has_both = finder.HasLinear(names.embedding) && finder.HasLinear(names.head);
  if (!config.tied_embeddings || has_both) {
    layout.embedding = finder.FloatLinear(names.embedding, config.hidden_size, config.vocabulary);
    layout.head =
        finder.Linear(names.head, config.hidden_size, config.vocabulary, config.biases.head);
    return;
  }
  layout.head = finder.FloatLinear(finder.HasLinear(names.head) ? names.head : names.embedding,
                                   config.hidden_size, config.vocabulary);
  layout.head.biased = config.biases.head;
  if (layout.head.biased) layout.head.bias = finder.Vector(names.head + ".bias", config.vocabulary);
}

}  // namespace

std::vector<StoredLinear> ModelLayout::body() const {
  std::vector<StoredLinear> layers;
  for (const StoredBlock& block : blocks) {
    layers.insert(layers.end(), block.qkv.begin(), block.qkv.end());
    layers.push_back(block.attention_output);
    layers.insert(layers.end(), block.mlp_input.begin(), block.mlp_input.end());
    layers.push_back(block.mlp_output);
  }
  return layers;
}

absl::StatusOr<ModelLayout> FindLayout(const ModelConfig& config, const Checkpoint& checkpoint) {
  LayerFinder finder(checkpoint);
  const auto linear = [&](const std::string& module, int inputs, int outputs, bool biased) {
    return finder.Linear(module, inputs, outputs, biased);
  };
  const auto norm = [&](const std::string& module, int size) {
    StoredNorm found{.scale = finder.Vector(module + ".weight", size)};
    if (config.norm == NormKind::kLayer) found.bias = finder.Vector(module + ".bias", size);
    return found;
  };
  ModelLayout layout;
  FindEmbeddingAndHead(config, finder, layout);
  layout.blocks = DescribeBlocks(config, linear, norm);
  layout.final_norm = norm(config.names.final_norm, config.hidden_size);
  WEFT_RETURN_IF_ERROR(finder.Finish());

  // As in transformers, two tables that differ stay apart, whatever the config says.
  if (config.tied_embeddings && layout.embedding) {
    WEFT_ASSIGN_OR_RETURN(const bool same,
                          HoldTheSameValues(*layout.embedding->weights, *layout.head.weights));
    if (same) layout.embedding.reset();
  }
  return layout;
}

ModelLayout AssumeLayout(const ModelConfig& config, const QuantizationConfig& quantization) {
  const auto linear = [&](const std::string& /*module*/, int inputs, int outputs, bool /*biased*/) {
    const int group_size =
        quantization.group_sizes.empty() ? inputs : *quantization.group_sizes.begin();
    return StoredLinear{.inputs = inputs,
                        .outputs = outputs,
                        .format = quantization.format,
                        .dtype = config.dtype,
                        .bits = quantization.bits,
                        .groups = CeilDiv(inputs, group_size),
                        .group_size = group_size};
  };
  ModelLayout layout{
      .blocks =
          DescribeBlocks(config, linear, [](const std::string&, int) { return StoredNorm(); }),
      .head = {.inputs = config.hidden_size, .outputs = config.vocabulary, .dtype = config.dtype}};
  if (!config.tied_embeddings) layout.embedding = layout.head;
  return layout;
}

}  // namespace weft
