// All that a model's layers ask for: tensors to read, rows to work in, and what to keep for each
// sequence. A layer adds its needs when it is made, and gets an id for each. Loading, sizing, the
// cache and `inspect` read only this list, so none of them knows what a block looks like.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/backend.h"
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
  int outputs = 0;
  bool biased = false;
};

// Linear layers that read one input. They become one matrix wherever their formats allow.
struct ProjectionSpec {
  enum class Join {
    kSideBySide,  // activation(first), activation(second), ...
    kGated,       // activation(first) * second
  };

  int inputs = 0;
  std::vector<LinearSpec> parts;
  Activation activation = Activation::kNone;
  Join join = Join::kSideBySide;
};

struct NormSpec {
  NormKind kind = NormKind::kRms;
  std::string module;  // NormKind::kNone reads no tensor.
  int width = 0;
  float epsilon = 0;
};

// The two matrices with a row for each token. A checkpoint may hold one for both.
struct TablesSpec {
  std::string embedding;
  std::string head;
  bool tied = false;
  bool head_biased = false;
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

// Where a layer keeps its keys and values.
struct CachePlace {
  Id<KvCacheShape> cache;
  int layer = 0;
};

struct ModelFact {
  std::string label;  // "architecture"
  std::string value;  // "llama"
};

struct Inventory {
  Id<ProjectionSpec> Add(ProjectionSpec spec);
  Id<NormSpec> Add(NormSpec spec);
  Id<RotarySpec> Add(const RotarySpec& spec);
  Id<ScratchSpec> Add(const ScratchSpec& spec);
  // Layers whose keys have the same shape share a cache.
  CachePlace AddPages(const AttentionShape& shape, int window);

  // Of all the caches together.
  size_t CacheBytesPerToken(DType dtype, bool int8) const;

  TablesSpec tables;
  std::vector<ProjectionSpec> projections;
  std::vector<NormSpec> norms;
  std::vector<RotarySpec> rotaries;
  std::vector<ScratchSpec> scratch;
  std::vector<KvCacheShape> caches;  // Their type and their number of pages are still open.
  std::vector<AttentionShape> attention_shapes;
  std::vector<int> attention_windows;
  // Multiply-adds for each earlier token that a new one attends to.
  int64_t work_per_key = 0;
  // What each layer says about itself, in order. `inspect` shows them, and the digest covers them,
  // so they must hold every setting of a layer that is in none of the specs.
  std::vector<ModelFact> facts;
};

}  // namespace weft
