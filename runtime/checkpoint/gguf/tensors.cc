#include "runtime/checkpoint/gguf/tensors.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "kernels/weights.h"
#include "runtime/base/status.h"

namespace weft::gguf {
namespace {

// Of a module, or of one tensor.
struct Names {
  std::string_view in_file;
  std::string_view in_family;
};

constexpr Names kOuterNames[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"per_layer_token_embd", "model.embed_tokens_per_layer"},
    {"per_layer_model_proj", "model.per_layer_model_projection"},
    {"per_layer_proj_norm", "model.per_layer_projection_norm"},
};

constexpr Names kLayerNames[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_sinks.weight", "self_attn.sinks"},
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.k_b_proj"},
    {"attn_v_b", "self_attn.v_b_proj"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_a", "linear_attn.A"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"layer_output_scale.weight", "layer_scalar"},
};

// Empty if the table has no such name.
std::string Translate(std::span<const Names> table, std::string_view name,
                      std::string_view Names::* from, std::string_view Names::* to) {
  for (const Names& names : table) {
    if (!name.starts_with(names.*from)) continue;
    const std::string_view rest = name.substr((names.*from).size());
    if (rest.empty() || rest == ".weight" || rest == ".bias")
      return std::string(names.*to).append(rest);
  }
  return "";
}

std::string InFamily(std::span<const Names> table, std::string_view name) {
  return Translate(table, name, &Names::in_file, &Names::in_family);
}

// Takes "PREFIX.N." off the name, and gives N. Gives -1 if the name does not start so.
int TakeLayer(std::string_view prefix, std::string& name) {
  const size_t dot = name.find('.', prefix.size());
  int layer = -1;
  if (!name.starts_with(prefix) || dot == std::string::npos ||
      !absl::SimpleAtoi(name.substr(prefix.size(), dot - prefix.size()), &layer) || layer < 0) {
    return -1;
  }
  name.erase(0, dot + 1);
  return layer;
}

// Some rows of a fused tensor, and the module that they are.
struct Piece {
  std::string module;
  int64_t rows;
};

class Namer {
 public:
  Namer(const Files& files, const Architecture& architecture, const JsonField& config)
      : files_(files), architecture_(architecture), config_(config) {}

  absl::StatusOr<std::map<std::string, StoredTensor>> NameAll() {
    const int blocks = files_.metadata[architecture_.name + ".block_count"].Or(0);
    for (const auto& [stored_name, tensor] : files_.tensors) {
      std::string name = stored_name;
      layer_ = TakeLayer("blk.", name);
      const bool drafts = layer_ >= Setting("num_hidden_layers") && layer_ < blocks;
      const bool is_in_config = name == "rope_freqs.weight" || name.starts_with("rope_factors_");
      if (drafts || is_in_config) continue;
      const size_t dot = std::min(name.find('.'), name.size());
      suffix_ = name.substr(dot);
      if (layer_ < 0) {
        Put(InFamily(kOuterNames, name), *tensor);
      } else {
        AddToLayer(name.substr(0, dot), *tensor);
      }
      WEFT_RETURN_IF_ERROR(status_);
    }
    return std::move(named_);
  }

 private:
  int64_t Setting(const char* key) const { return config_[key].Or(0); }
  // Gemma 4's heads differ from layer to layer.
  int64_t LayerSetting(const char* key) const {
    return config_["per_layer_config"][std::to_string(layer_)][key].Or(Setting(key));
  }
  bool LayerHas(const char* name) const {
    return files_.Find(absl::StrCat("blk.", layer_, ".", name)) != nullptr;
  }

  void Put(const std::string& name, const StoredTensor& tensor) {
    if (named_.emplace(name.empty() ? tensor.name : name, tensor).second) return;
    status_.Update(tensor.Error("repeats what another tensor holds"));
  }
  void PutInLayer(const std::string& name, const StoredTensor& tensor) {
    Put(name.empty() ? "" : absl::StrCat("model.layers.", layer_, ".", name), tensor);
  }
  void PutModule(const std::string& module, const StoredTensor& tensor) {
    const bool rotates = module == "self_attn.q_proj" || module == "self_attn.k_proj";
    PutInLayer(module + suffix_,
               rotates && architecture_.interleaves_heads ? InHalves(tensor) : tensor);
  }

  bool Expect(bool fits, const StoredTensor& tensor) {
    if (!fits) status_.Update(tensor.Error("has a shape that does not fit the file's metadata"));
    return fits;
  }

  void AddToLayer(const std::string& module, StoredTensor tensor) {
    const bool is_phi = architecture_.name == "phi3";
    std::vector<int64_t>& shape = tensor.shape;
    if (module == "ssm_conv1d" && shape.size() == 2) shape.insert(shape.begin() + 1, 1);
    if (module == "ffn_gate_inp_shexp" && shape.size() == 1) shape.insert(shape.begin(), 1);
    if (module == "attn_k_b" || module == "attn_v_b") {
      if (LayerHas("attn_kv_b.weight")) return;
      if (shape.size() == 3) shape = {shape[0] * shape[1], shape[2]};
    }

    if (suffix_ != ".weight" && suffix_ != ".bias") {
      return PutInLayer(InFamily(kLayerNames, module + suffix_), tensor);
    }
    if (module.ends_with("_exps")) return AddExperts(module, tensor);
    if (module == "ffn_gate_inp") return PutModule(architecture_.router, tensor);
    for (const char* part : {"gate", "up", "down"}) {
      if (module != absl::StrCat("ffn_", part, "_shexp")) continue;
      return PutModule(absl::StrCat(architecture_.shared_experts, ".", part, "_proj"), tensor);
    }
    if (module == "ffn_norm" && architecture_.name.starts_with("gemma")) {
      return PutModule("pre_feedforward_layernorm", tensor);
    }
    if (module == "ffn_up" && is_phi) return PutModule("mlp.gate_up_proj", tensor);
    if (module == "attn_qkv" && is_phi) return PutModule("self_attn.qkv_proj", tensor);
    if (LayerHas("ssm_a") && AddDeltaProjection(module, tensor)) return;
    if (module == "attn_qkv") {
      const int64_t keys = LayerSetting("num_key_value_heads") * LayerSetting("head_dim");
      return Split(tensor, {{"self_attn.q_proj", shape[0] - 2 * keys},
                            {"self_attn.k_proj", keys},
                            {"self_attn.v_proj", keys}});
    }
    if (module == "attn_q" || module == "attn_k")
      return PutModule(InFamily(kLayerNames, module), tensor);
    PutInLayer(InFamily(kLayerNames, module + suffix_), tensor);
  }

  // Row 2i of each head goes back to i, and row 2i + 1 to the middle plus i.
  StoredTensor InHalves(const StoredTensor& tensor) {
    const int64_t size = Setting("head_dim");
    if (!Expect(size % 2 == 0 && tensor.shape[0] % size == 0, tensor)) return tensor;
    std::vector<int64_t> order(tensor.shape[0]);
    for (int64_t row = 0; row < tensor.shape[0]; ++row) {
      order[row - row % size + row % 2 * size / 2 + row % size / 2] = row;
    }
    return tensor.Rows(std::move(order));
  }

  void Split(const StoredTensor& tensor, std::initializer_list<Piece> pieces) {
    int64_t first = 0;
    for (const auto& [module, rows] : pieces) {
      const bool has_rows = tensor.shape.size() > 1 || tensor.float_type();
      if (!Expect(has_rows && rows > 0 && rows <= tensor.shape[0] - first, tensor)) return;
      PutModule(module, tensor.Rows(first, rows));
      first += rows;
    }
    Expect(first == tensor.shape[0], tensor);
  }

  void AddExperts(const std::string& module, const StoredTensor& stack) {
    const int64_t experts = stack.shape[0];
    if (!Expect(stack.shape.size() > 1 && experts == Setting("num_experts") &&
                    experts <= Routing::kMostExperts,
                stack))
      return;
    for (int64_t expert = 0; expert < experts && status_.ok(); ++expert) {
      const StoredTensor own = stack.Slice(expert);
      const auto name = [&](const char* part) {
        return absl::StrCat(architecture_.experts, ".", expert, ".", part, "_proj");
      };
      if (module == "ffn_gate_up_exps") {
        Split(own, {{name("gate"), own.shape[0] / 2}, {name("up"), own.shape[0] / 2}});
      } else if (module == "ffn_gate_exps" || module == "ffn_up_exps" ||
                 module == "ffn_down_exps") {
        PutModule(name(module.substr(4, module.size() - 9).c_str()), own);
      } else {
        return Put("", stack);
      }
    }
  }

  // False if the module is none of DeltaNet's fused projections.
  bool AddDeltaProjection(const std::string& module, const StoredTensor& tensor) {
    const int64_t key_heads = std::max<int64_t>(1, Setting("linear_num_key_heads"));
    const int64_t heads = Setting("linear_num_value_heads");
    const int64_t values = heads * Setting("linear_value_head_dim");
    const std::string to = "linear_attn.in_proj_";
    if (module == "attn_qkv") {
      PutModule(to + "qkv", tensor);
    } else if (module == "attn_qkv_gate") {
      Split(tensor, {{to + "qkv", tensor.shape[0] - values}, {to + "z", values}});
    } else if (module == "ssm_beta_alpha") {
      Split(tensor, {{to + "b", heads}, {to + "a", heads}});
    } else if (module == "ssm_ba") {
      SortFields(tensor, key_heads, {{to + "b", heads / key_heads}, {to + "a", heads / key_heads}});
    } else if (module == "ssm_in") {
      const int64_t key = Setting("linear_key_head_dim");
      SortFields(tensor, key_heads,
                 {{to + "qkv", key},
                  {to + "qkv", key},
                  {to + "qkv", values / key_heads},
                  {to + "z", values / key_heads}});
    } else {
      return false;
    }
    return true;
  }

  // The tensor has those fields for each key head in turn. A module gets its fields one by one.
  void SortFields(const StoredTensor& tensor, int64_t key_heads,
                  std::initializer_list<Piece> fields) {
    int64_t run = 0;
    for (const Piece& field : fields) run += field.rows;
    const bool has_all =
        std::ranges::all_of(fields, [](const Piece& field) { return field.rows > 0; });
    const bool divides = tensor.shape[0] % key_heads == 0 && tensor.shape[0] / key_heads == run;
    if (!Expect(tensor.shape.size() == 2 && has_all && divides, tensor)) return;
    std::map<std::string, std::vector<int64_t>> orders;
    int64_t first = 0;
    for (const auto& [module, rows] : fields) {
      for (int64_t i = 0; i < key_heads * rows; ++i) {
        orders[module].push_back(i / rows * run + first + i % rows);
      }
      first += rows;
    }
    for (auto& [module, order] : orders) PutModule(module, tensor.Rows(std::move(order)));
  }

  const Files& files_;
  const Architecture& architecture_;
  const JsonField& config_;
  std::map<std::string, StoredTensor> named_;
  absl::Status status_;
  // Of the tensor in hand.
  int layer_ = -1;
  std::string suffix_;
};

}  // namespace

absl::StatusOr<std::map<std::string, StoredTensor>> NameTensors(const Files& files,
                                                                const Architecture& architecture,
                                                                const JsonField& config) {
  return Namer(files, architecture, config).NameAll();
}

std::string UsualNameOf(const std::string& name) {
  std::string rest = name;
  const int layer = TakeLayer("model.layers.", rest);
  const std::string found = Translate(layer < 0 ? std::span<const Names>(kOuterNames) : kLayerNames,
                                      rest, &Names::in_family, &Names::in_file);
  if (found.empty()) return name;
  return layer < 0 ? found : absl::StrCat("blk.", layer, ".", found);
}

}  // namespace weft::gguf
