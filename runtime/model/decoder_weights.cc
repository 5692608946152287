#include "runtime/model/decoder_weights.h"

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

class Loader {
 public:
  Loader(const ModelFiles& files, const WeightPlan& plan, Backend& backend, int threads)
      : files_(files), plan_(plan), backend_(backend), reader_(threads) {}

  absl::StatusOr<DecoderWeights> LoadAll() {
    const ModelLayout& layout = *files_.layout;
    DecoderWeights weights;
    // A matrix exists twice while it is repacked, so the largest go first, while memory is empty.
    if (layout.embedding) {
      WEFT_ASSIGN_OR_RETURN(weights.embedding, LoadLinear(*layout.embedding, std::nullopt));
    }
    WEFT_ASSIGN_OR_RETURN(weights.head, LoadLinear(layout.head, plan_.head_bits));
    WEFT_ASSIGN_OR_RETURN(weights.final_norm, LoadNorm(layout.final_norm));
    for (const StoredBlock& block : layout.blocks) {
      WEFT_RETURN_IF_ERROR(LoadBlock(block, weights.blocks.emplace_back()));
    }
    AddSettingsToDigest();
    weights.bytes = bytes_;
    weights.digest = reader_.digest();
    return weights;
  }

 private:
  absl::Status LoadBlock(const StoredBlock& stored, BlockWeights& block) {
    WEFT_ASSIGN_OR_RETURN(block.attention_norm, LoadNorm(stored.attention_norm));
    WEFT_ASSIGN_OR_RETURN(block.qkv, LoadSideBySide(stored.qkv));
    WEFT_ASSIGN_OR_RETURN(block.query_norm, LoadNorm(stored.query_norm));
    WEFT_ASSIGN_OR_RETURN(block.key_norm, LoadNorm(stored.key_norm));
    WEFT_ASSIGN_OR_RETURN(block.attention_output,
                          LoadLinear(stored.attention_output, plan_.body_bits));
    WEFT_ASSIGN_OR_RETURN(block.mlp_norm, LoadNorm(stored.mlp_norm));
    WEFT_ASSIGN_OR_RETURN(block.mlp_input, LoadMlpInput(stored.mlp_input));
    WEFT_ASSIGN_OR_RETURN(block.mlp_output, LoadLinear(stored.mlp_output, plan_.body_bits));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<NormLayer>> LoadNorm(const std::optional<StoredNorm>& stored) {
    if (!stored) return nullptr;
    NormWeights weights{.kind = files_.config.norm, .epsilon = files_.config.norm_epsilon};
    WEFT_ASSIGN_OR_RETURN(weights.scale, reader_.ReadFloats(*stored->scale));
    if (stored->bias != nullptr) {
      WEFT_ASSIGN_OR_RETURN(weights.bias, reader_.ReadFloats(*stored->bias));
    }
    return Counted(backend_.Load(weights));
  }

  absl::StatusOr<std::unique_ptr<LinearLayer>> LoadLinear(const StoredLinear& stored,
                                                          std::optional<int> bits) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<LinearWeights> fused, Read({&stored, 1}, bits));
    return Counted(backend_.Load(fused[0]));
  }

  absl::StatusOr<Projection> LoadSideBySide(std::span<const StoredLinear> stored) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<LinearWeights> fused, Read(stored, plan_.body_bits));
    Projection projection;
    for (int column = 0; const LinearWeights& weights : fused) {
      Projection::Part& part = projection.parts.emplace_back();
      WEFT_ASSIGN_OR_RETURN(part.layer, Counted(backend_.Load(weights)));
      part.first_column = column;
      part.columns = OutputsOf(weights.matrix);
      column += part.columns;
    }
    return projection;
  }

  // A gate that could not be fused is stored first, and then multiplied by its partner.
  absl::StatusOr<Projection> LoadMlpInput(std::span<const StoredLinear> stored) {
    WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> fused, Read(stored, plan_.body_bits));
    fused[0].activation =
        fused.size() < stored.size() ? Activation::kSiluGate : files_.config.activation;
    Projection projection;
    for (const LinearWeights& weights : fused) {
      Projection::Part& part = projection.parts.emplace_back();
      WEFT_ASSIGN_OR_RETURN(part.layer, Counted(backend_.Load(weights)));
      part.columns = files_.config.mlp_size;
      if (projection.parts.size() > 1) part.combine = Combine::kMultiply;
    }
    return projection;
  }

  absl::StatusOr<std::vector<LinearWeights>> Read(std::span<const StoredLinear> stored,
                                                  std::optional<int> bits) {
    return ReadFused(stored, bits, files_.checkpoint->quantization(), reader_);
  }

  template <typename Layer>
  absl::StatusOr<std::unique_ptr<Layer>> Counted(std::unique_ptr<Layer> layer) {
    WEFT_RETURN_IF_ERROR(CheckAllocations(backend_));
    bytes_ += layer->bytes();
    return layer;
  }

  // Those that shape the arithmetic, and that the tensors' names and sizes do not show.
  void AddSettingsToDigest() {
    const ModelConfig& config = files_.config;
    reader_.AddToDigest(
        absl::StrFormat("%s %d %a %a %s %s", config.architecture, config.attention.head_size,
                        config.norm_epsilon, config.rotary.amplitude,
                        absl::StrJoin(config.windows, ","), plan_.description),
        std::as_bytes(std::span(config.rotary.frequencies)));
  }

  const ModelFiles& files_;
  const WeightPlan& plan_;
  Backend& backend_;
  TensorReader reader_;
  size_t bytes_ = 0;
};

}  // namespace

absl::Status CheckAllocations(const Backend& backend) {
  const std::optional<std::string> failure = backend.failure();
  return failure ? absl::ResourceExhaustedError(*failure) : absl::OkStatus();
}

absl::StatusOr<DecoderWeights> LoadDecoderWeights(const ModelFiles& files, const WeightPlan& plan,
                                                  Backend& backend, int threads) {
  return Loader(files, plan, backend, threads).LoadAll();
}

}  // namespace weft
