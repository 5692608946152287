// All that differs between families is here. Defaults are those of transformers.
#include "runtime/model/config.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/settings.h"
#include "runtime/model/rotary.h"

namespace weft {
namespace {

// Far beyond any model, and low enough that no product of sizes overflows.
constexpr int kMostLayers = 1 << 10;
constexpr int kMostHeads = 1 << 10;
constexpr int kLargestHead = 1 << 10;
constexpr int kWidest = 1 << 18;
constexpr int kLargestVocabulary = 1 << 22;

int HeadSizeOf(const Settings& settings, const char* heads_key, const ModelConfig& config) {
  const int size = config.hidden_size / config.attention.query_heads;
  if (size * config.attention.query_heads == config.hidden_size && size <= kLargestHead)
    return size;
  settings.Refuse(heads_key, absl::StrCat("it must divide the hidden size, ", config.hidden_size,
                                          ", into heads of at most ", kLargestHead));
  return 2;
}

// For keys that are absent.
struct Defaults {
  int context = 0;
  int kv_heads = 0;   // 0: as many as there are query heads.
  int head_size = 0;  // 0: the hidden size shared among them.
};

void ReadLlamaShape(const Settings& settings, Defaults defaults, ModelConfig& config) {
  config.layers = settings.Size("num_hidden_layers", kMostLayers);
  config.hidden_size = settings.Size("hidden_size", kWidest);
  config.mlp_size = settings.Size("intermediate_size", kWidest);
  config.context =
      settings.Integer("max_position_embeddings", 1, kLongestContext).value_or(defaults.context);
  config.norm_epsilon = settings.Number("rms_norm_eps", 0, 1).value_or(1e-6);
  config.windows.assign(config.layers, 0);

  AttentionShape& attention = config.attention;
  attention.query_heads = settings.Size("num_attention_heads", kMostHeads);
  if (defaults.kv_heads == 0 || settings.IsNull("num_key_value_heads")) {
    defaults.kv_heads = attention.query_heads;
  }
  attention.kv_heads =
      settings.Integer("num_key_value_heads", 1, kMostHeads).value_or(defaults.kv_heads);
  if (attention.query_heads % attention.kv_heads != 0) {
    settings.Refuse("num_key_value_heads",
                    absl::StrCat("it must divide num_attention_heads, ", attention.query_heads));
  }
  attention.head_size = settings.Integer("head_dim", 1, kLargestHead).value_or(defaults.head_size);
  if (attention.head_size == 0)
    attention.head_size = HeadSizeOf(settings, "num_attention_heads", config);
  if (attention.head_size % 2 != 0) settings.Refuse("head_dim", "rotation needs an even head size");

  if (const std::string activation = settings.Text("hidden_act").value_or("silu");
      activation != "silu" && activation != "swish") {
    settings.Refuse("hidden_act", "Weft implements only silu for this family");
  }
  ReadLlamaRotary(settings, config);
  config.names = {.embedding = "model.embed_tokens",
                  .blocks = "model.layers.",
                  .attention_norm = "input_layernorm",
                  .query = "self_attn.q_proj",
                  .key = "self_attn.k_proj",
                  .value = "self_attn.v_proj",
                  .attention_output = "self_attn.o_proj",
                  .mlp_norm = "post_attention_layernorm",
                  .gate = "mlp.gate_proj",
                  .up = "mlp.up_proj",
                  .down = "mlp.down_proj",
                  .final_norm = "model.norm",
                  .head = "lm_head"};
}

// Layers from `first_sliding` on have the window, unless layer_types says which do.
void ReadWindows(const Settings& settings, int first_sliding, ModelConfig& config) {
  if (settings.IsNull("sliding_window")) return;
  const int window = settings.Integer("sliding_window", 1, kLongestContext).value_or(4096);
  const std::vector<std::string> types = settings.Texts("layer_types");
  const auto is_known = [](const std::string& type) {
    return type == "sliding_attention" || type == "full_attention";
  };
  if (!types.empty() && (types.size() != config.layers || !std::ranges::all_of(types, is_known))) {
    settings.Refuse("layer_types", "it must be full_attention or sliding_attention for each layer");
    return;
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    const bool slides =
        types.empty() ? layer >= first_sliding : types[layer] == "sliding_attention";
    if (slides && window < config.context) config.windows[layer] = window;
  }
}

void ReadAttentionBias(const Settings& settings, ModelConfig& config) {
  config.biases.qkv = settings.Flag("attention_bias").value_or(false);
  config.biases.attention_output = config.biases.qkv;
}

void ReadLlama(const Settings& settings, ModelConfig& config) {
  ReadLlamaShape(settings, {.context = 2048}, config);
  ReadAttentionBias(settings, config);
  config.biases.mlp = settings.Flag("mlp_bias").value_or(false);
}

void ReadMistral(const Settings& settings, ModelConfig& config) {
  ReadLlamaShape(settings, {.context = 131072, .kv_heads = 8}, config);
  ReadWindows(settings, 0, config);
}

void ReadQwenShape(const Settings& settings, int head_size_if_absent, ModelConfig& config) {
  ReadLlamaShape(settings, {.context = 32768, .kv_heads = 32, .head_size = head_size_if_absent},
                 config);
  if (settings.Flag("use_sliding_window").value_or(false)) {
    ReadWindows(settings, settings.Integer("max_window_layers", 0, kMostLayers).value_or(28),
                config);
  }
  if (settings.Has("dual_chunk_attention_config")) {
    settings.Refuse("dual_chunk_attention_config",
                    "Weft does not implement it; remove it, and stay within the trained length");
  }
}

void ReadQwen2(const Settings& settings, ModelConfig& config) {
  ReadQwenShape(settings, 0, config);
  config.biases.qkv = true;
}

void ReadQwen3(const Settings& settings, ModelConfig& config) {
  ReadQwenShape(settings, 128, config);
  ReadAttentionBias(settings, config);
  config.names.query_norm = "self_attn.q_norm";
  config.names.key_norm = "self_attn.k_norm";
}

void ReadGptJ(const Settings& settings, ModelConfig& config) {
  config.layers = settings.Size("n_layer", kMostLayers);
  config.hidden_size = settings.Size("n_embd", kWidest);
  config.mlp_size = settings.Integer("n_inner", 1, kWidest).value_or(4 * config.hidden_size);
  config.context = settings.Integer("n_positions", 1, kLongestContext).value_or(2048);
  config.attention.query_heads = config.attention.kv_heads = settings.Size("n_head", kMostHeads);
  config.attention.head_size = HeadSizeOf(settings, "n_head", config);
  config.norm = NormKind::kLayer;
  config.norm_epsilon = settings.Number("layer_norm_epsilon", 0, 1).value_or(1e-5);
  config.activation = Activation::kGeluTanh;
  config.biases = {.mlp = true, .head = true};
  config.windows.assign(config.layers, 0);

  if (const std::string activation = settings.Text("activation_function").value_or("gelu_new");
      activation != "gelu_new" && activation != "gelu_pytorch_tanh") {
    settings.Refuse("activation_function", "Weft implements only gelu_new for this family");
  }
  // With null, transformers sizes its table by n_embd, which suits only a model with one head.
  const int rotated = settings.IsNull("rotary_dim")
                          ? config.hidden_size
                          : settings.Integer("rotary_dim", 2, kLargestHead).value_or(64);
  if (rotated % 2 != 0 || rotated > config.attention.head_size) {
    settings.Refuse("rotary_dim", absl::StrCat("it must be even, and at most the head size, ",
                                               config.attention.head_size));
  }
  config.rotary = {.style = RotaryStyle::kInterleaved,
                   .frequencies = RotaryFrequencies(10000, rotated)};
  config.names = {.embedding = "transformer.wte",
                  .blocks = "transformer.h.",
                  .attention_norm = "ln_1",
                  .query = "attn.q_proj",
                  .key = "attn.k_proj",
                  .value = "attn.v_proj",
                  .attention_output = "attn.out_proj",
                  .up = "mlp.fc_in",
                  .down = "mlp.fc_out",
                  .final_norm = "transformer.ln_f",
                  .head = "lm_head"};
}

void RefuseAllButDenseGenerators(const Settings& settings) {
  for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
    if (settings.Has(key)) settings.Refuse(key, "Weft does not run a mixture of experts");
  }
  const std::vector<std::string> classes = settings.Texts("architectures");
  const auto generates = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    settings.Refuse("architectures", "Weft runs only text generators, named ...ForCausalLM");
  }
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder) {
  WEFT_RETURN_IF_ERROR(CheckModelFolder(folder));
  WEFT_ASSIGN_OR_RETURN(const Settings settings, Settings::Read(folder / "config.json"));
  RefuseAllButDenseGenerators(settings);
  ModelConfig config{.architecture = settings.Text("model_type").value_or("")};
  if (config.architecture == "llama") {
    ReadLlama(settings, config);
  } else if (config.architecture == "mistral") {
    ReadMistral(settings, config);
  } else if (config.architecture == "qwen2") {
    ReadQwen2(settings, config);
  } else if (config.architecture == "qwen3") {
    ReadQwen3(settings, config);
  } else if (config.architecture == "gptj") {
    ReadGptJ(settings, config);
  } else {
    settings.Refuse("model_type",
                    "Weft runs the architectures llama, mistral, qwen2, qwen3 and gptj");
  }
  config.vocabulary = settings.Size("vocab_size", kLargestVocabulary);
  config.tied_embeddings = settings.Flag("tie_word_embeddings").value_or(false);
  const std::string dtype =
      settings.Text(settings.Has("dtype") ? "dtype" : "torch_dtype").value_or("");
  config.dtype = dtype == "float32"    ? DType::kF32
                 : dtype == "bfloat16" ? DType::kBF16
                                       : DType::kF16;
  WEFT_RETURN_IF_ERROR(settings.status());
  return config;
}

}  // namespace weft
