#include "runtime/model/loaded_weights.h"

#include <malloc.h>

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"
#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/layout.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

class Loader {
 public:
  Loader(const ModelFiles& files, const WeightPlan& plan, Backend& backend, int threads)
      : files_(files), plan_(plan), backend_(backend), reader_(threads) {}

  absl::StatusOr<LoadedWeights> LoadAll() {
    const Inventory& inventory = files_.blueprint->inventory;
    const ModelLayout& layout = *files_.layout;
    LoadedWeights weights;
    // A matrix exists twice while it is repacked, so the largest go first, while memory is empty.
    if (layout.embedding) {
      WEFT_ASSIGN_OR_RETURN(weights.embedding, LoadTable(*layout.embedding, std::nullopt));
    }
    WEFT_ASSIGN_OR_RETURN(weights.head, LoadTable(layout.head, plan_.head_bits));
    malloc_trim(0);  // The heap would keep a table's first copy to the end, beside all the rest.
    for (size_t i = 0; i < inventory.norms.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.norms.emplace_back(),
                            LoadNorm(inventory.norms[i], layout.norms[i]));
    }
    for (size_t i = 0; i < inventory.projections.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.projections.emplace_back(),
                            LoadProjection(inventory.projections[i], layout.projections[i]));
    }
    AddSettingsToDigest(inventory);
    weights.bytes = bytes_;
    weights.digest = reader_.digest();
    return weights;
  }

 private:
  absl::StatusOr<std::unique_ptr<NormLayer>> LoadNorm(const NormSpec& spec,
                                                      const StoredNorm& stored) {
    NormWeights weights{spec.kind, spec.epsilon, std::vector<float>(spec.width, 1)};
    if (stored.scale != nullptr) {
      WEFT_ASSIGN_OR_RETURN(weights.scale, reader_.ReadFloats(*stored.scale));
    }
    if (stored.bias != nullptr) {
      WEFT_ASSIGN_OR_RETURN(weights.bias, reader_.ReadFloats(*stored.bias));
    }
    return Counted(backend_.Load(weights));
  }

  absl::StatusOr<std::unique_ptr<LinearLayer>> LoadTable(const StoredLinear& stored,
                                                         std::optional<int> bits) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<LinearWeights> fused, Read({&stored, 1}, bits));
    return Counted(backend_.Load(fused[0]));
  }

  absl::StatusOr<std::vector<LoadedMatrix>> LoadProjection(const ProjectionSpec& spec,
                                                           std::span<const StoredLinear> stored) {
    const bool gated = spec.join == ProjectionSpec::Join::kGated;
    WEFT_ASSIGN_OR_RETURN(
        std::vector<LinearWeights> matrices,
        gated ? ReadGated(stored, spec.activation) : ReadSideBySide(stored, spec.activation));
    std::vector<LoadedMatrix> loaded;
    for (int column = 0; const LinearWeights& weights : matrices) {
      LoadedMatrix matrix{.first_column = gated ? 0 : column,
                          .columns = gated ? spec.parts[0].outputs : OutputsOf(weights.matrix),
                          .multiplies = gated && !loaded.empty()};
      WEFT_ASSIGN_OR_RETURN(matrix.layer, Counted(backend_.Load(weights)));
      column += matrix.columns;
      loaded.push_back(std::move(matrix));
    }
    return loaded;
  }

  absl::StatusOr<std::vector<LinearWeights>> ReadSideBySide(std::span<const StoredLinear> stored,
                                                            Activation activation) {
    WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> fused, Read(stored, plan_.body_bits));
    for (LinearWeights& weights : fused) weights.activation = activation;
    return fused;
  }

  // The back ends have a fused gate only for SiLU. Any other stays apart from its partner.
  absl::StatusOr<std::vector<LinearWeights>> ReadGated(std::span<const StoredLinear> stored,
                                                       Activation activation) {
    const size_t together = activation == Activation::kSilu ? 2 : 1;
    std::vector<LinearWeights> matrices;
    for (size_t first = 0; first < 2; first += together) {
      WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> fused,
                            Read(stored.subspan(first, together), plan_.body_bits));
      for (LinearWeights& weights : fused) matrices.push_back(std::move(weights));
    }
    matrices[0].activation = matrices.size() == 1 ? Activation::kSiluGate : activation;
    return matrices;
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
  void AddSettingsToDigest(const Inventory& inventory) {
    std::string settings = files_.config.architecture + "\n" + plan_.description;
    for (const ModelFact& fact : inventory.facts) settings += "\n" + fact.value;
    for (const NormSpec& norm : inventory.norms) {
      absl::StrAppendFormat(&settings, " %a", norm.epsilon);
    }
    for (const RotarySpec& rotary : inventory.rotaries) {
      absl::StrAppendFormat(&settings, "\n%a", rotary.amplitude);
      for (const float frequency : rotary.frequencies) {
        absl::StrAppendFormat(&settings, " %a", frequency);
      }
    }
    reader_.AddToDigest("settings", std::as_bytes(std::span(settings)));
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

absl::StatusOr<LoadedWeights> LoadWeights(const ModelFiles& files, const WeightPlan& plan,
                                          Backend& backend, int threads) {
  return Loader(files, plan, backend, threads).LoadAll();
}

}  // namespace weft
