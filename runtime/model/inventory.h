// All that a model's layers ask for: tensors to read, rows to work in, and what to keep for each
// sequence. A layer adds its needs when it is made, and gets an id for each. Loading, sizing, the
// cache and `inspect` read only this list, so none of them knows what a block looks like.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "runtime/checkpoint/selection.h"
#include "runtime/model/rotary.h"

namespace weft {

// An index into the inventory's list of that kind.
template <typename Spec>
struct Id {
  size_t index = 0;
};

// A checkpoint's linear layer, such as "model.layers.0.mlp.up_proj".
struct LinearSpec {
  std::string module;
  int outputs = 0;  // All that the module has.
  bool biased = false;
  Selection selection;
};

// Linear layers that read one input. They become one matrix wherever their formats allow.
struct ProjectionSpec {
  enum class Join {
    kSideBySide,  // activation(first), activation(second), ...
    kGated,       // activation(first) * second. One part may hold both: the gate, then the rest.
  };

  int inputs = 0;
  std::vector<LinearSpec> parts;
  Activation activation = Activation::kNone;
  Join join = Join::kSideBySide;
  float gain = 1;             // As in LinearWeights.
  bool keeps_floats = false;  // --quantize passes it over.
};

// A mixture of gated MLPs, without its router's matrix, which is a projection.
struct ExpertsSpec {
  std::string module;  // Such as "model.layers.0.mlp.experts".
  // A checkpoint may have a module "MODULE.N.NAME" for each expert's gate, up and down.
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
  // Or it has all experts in MODULE.gate_up_proj and MODULE.down_proj. These stacks are [experts,
  // outputs, inputs], with the gate's outputs first. gpt-oss's differ: gate and up alternate,
  // floats are [experts, inputs, outputs], and each stack has a bias.
  bool interleaved = false;
  bool numbered = true;  // If not, there is one expert, with the modules "MODULE.NAME".

  int experts = 0;
  int inputs = 0;
  int width = 0;
  Activation activation = Activation::kSiluGate;
  float cap = 0;
  Routing routing;          // Its gains are those of the settings.
  std::string bias_tensor;  // If named, it holds the routing's biases.
  std::string gain_tensor;  // If named, it multiplies the routing's gains.
};

struct NormSpec {
  enum class Scale {
    kWeight,         // MODULE.weight
    kOnePlusWeight,  // 1 + MODULE.weight
    kVector,         // The tensor that is itself named MODULE.
    kNumber,         // Likewise, with one number for all channels.
    kOnes,           // No tensor.
  };

  NormKind kind = NormKind::kRms;
  std::string module;
  int width = 0;
  float epsilon = 0;
  Scale scale = Scale::kWeight;
  float gain = 1;  // Multiplies the scale.
};

// What latent attention holds beside its projections: MODULE.kv_a_layernorm and MODULE.kv_b_proj.
struct LatentSpec {
  std::string module;
  LatentShape shape;
  float epsilon = 0;
  float scale = 1;  // As in LatentWeights.
};

// What gated DeltaNet holds beside its projections: MODULE.conv1d, .A_log, .dt_bias and .norm.
struct DeltaSpec {
  std::string module;
  DeltaShape shape;
  float epsilon = 0;
  bool alternates_key_heads = false;  // As in DeltaWeights.
};

// A tensor that a layer gets as it is, as one row of f32.
struct VectorSpec {
  std::string tensor;
  int size = 0;
};

// A table of floats, beside the embedding, with a row for each token of the vocabulary.
struct LookupSpec {
  std::string module;
  int width = 0;
};

// The two matrices with a row for each token. A checkpoint may hold one for both.
struct TablesSpec {
  std::string embedding;
  std::string head;
  bool tied = false;
  bool head_biased = false;
  float embedding_gain = 1;
  float head_gain = 1;
  float softcap = 0;  // Of the logits, if not 0.
};

// Rows that a layer writes and is done with before the next block runs. Equal specs share memory.
struct ScratchSpec {
  enum class Kind {
    kActivations,  // For each token, in the back end's type.
    kFloats,       // For each token, in f32.
    kLogits,       // For as many tokens as the head takes at once, in f32.
  };

  std::string purpose;
  int columns = 0;
  Kind kind = Kind::kActivations;

  bool operator==(const ScratchSpec&) const = default;
};

// How keys and values are held. KvCacheShape explains the fields.
struct CacheFormat {
  DType dtype = DType::kF16;
  bool int8 = false;
};

// What one layer keeps for each token, as in KvCacheShape, and how far back it looks.
struct PagesSpec {
  int kv_heads = 0;
  int head_size = 0;
  int rotated = 0;
  int window = 0;

  KvCacheShape CacheOf(int layers, CacheFormat format) const;

  bool operator==(const PagesSpec&) const = default;
};

// The cache plan turns it into a layer of a cache, once the context limit is known.
using CachePlace = Id<PagesSpec>;

struct ModelFact {
  std::string label;  // "architecture"
  std::string value;  // "llama"
};

struct Inventory {
  Id<ProjectionSpec> Add(ProjectionSpec spec);
  Id<ExpertsSpec> Add(ExpertsSpec spec);
  Id<LatentSpec> Add(LatentSpec spec);
  Id<DeltaSpec> Add(DeltaSpec spec);
  Id<NormSpec> Add(NormSpec spec);
  Id<VectorSpec> Add(VectorSpec spec);
  Id<LookupSpec> Add(LookupSpec spec);
  Id<RotarySpec> Add(const RotarySpec& spec);
  Id<ScratchSpec> Add(const ScratchSpec& spec);
  CachePlace AddPages(const AttentionShape& shape, int window);
  CachePlace AddLatentPages(const LatentShape& shape);
  // Gives the layer's index among the recurrent ones, which all have one shape.
  int AddState(const DeltaShape& shape);

  // Of all the paged layers together.
  size_t CacheBytesPerToken(DType dtype, bool int8) const;

  TablesSpec tables;
  std::vector<ProjectionSpec> projections;
  std::vector<ExpertsSpec> experts;
  std::vector<LatentSpec> latents;
  std::vector<DeltaSpec> deltas;
  std::vector<NormSpec> norms;
  std::vector<VectorSpec> vectors;
  std::vector<LookupSpec> lookups;
  // Tensors whose names start with one of these have no part in generating text, and are not read.
  std::vector<std::string> unused_prefixes;
  std::vector<RotarySpec> rotaries;
  std::vector<ScratchSpec> scratch;
  std::vector<PagesSpec> paged_layers;
  int state_layers = 0;
  DeltaShape state_shape;
  std::vector<LatentShape> latent_shapes;
  std::vector<AttentionShape> attention_shapes;
  std::vector<int> attention_windows;
  // Multiply-adds for each earlier token that a new one attends to.
  int64_t work_per_key = 0;
  // What each layer says about itself, in order. `inspect` shows them, and the digest covers them,
  // so they must hold every setting of a layer that is in none of the specs.
  std::vector<ModelFact> facts;
};

}  // namespace weft
