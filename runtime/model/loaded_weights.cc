#include "runtime/model/loaded_weights.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kernels/check.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"
#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/layout.h"
#include "runtime/model/model_files.h"
#include "runtime/model/settings_text.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

Activation AsGate(Activation activation) {
  WEFT_CHECK(activation == Activation::kSilu || activation == Activation::kGeluTanh);
  return activation == Activation::kSilu ? Activation::kSiluGate : Activation::kGeluGate;
}

class Loader {
 public:
  Loader(const ModelFiles& files, const WeightPlan& plan, Backend& backend, int threads,
         const LoadProgress& on_progress)
      : files_(files),
        plan_(plan),
        backend_(backend),
        on_progress_(on_progress),
        reader_(threads) {}

  absl::StatusOr<LoadedWeights> LoadAll(int context) {
    const Inventory& inventory = files_.blueprint->inventory;
    const ModelLayout& layout = *files_.layout;
    LoadedWeights weights;
    // A matrix exists twice while it is repacked, so the largest go first, while memory is empty.
    for (const StoredLinear& table : layout.lookups) {
      WEFT_ASSIGN_OR_RETURN(weights.lookups.emplace_back(),
                            LoadTable(table, plan_.BitsOfLookup(table)));
    }
    if (layout.embedding) {
      WEFT_ASSIGN_OR_RETURN(weights.embedding, LoadTable(*layout.embedding, std::nullopt));
    }
    WEFT_ASSIGN_OR_RETURN(weights.head,
                          LoadTable(layout.head, plan_.head_bits, inventory.tables.head_gain,
                                    inventory.tables.softcap));
    malloc_trim(0);  // The heap would keep these first copies to the end, beside all the rest.
    for (size_t i = 0; i < inventory.experts.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.experts.emplace_back(),
                            LoadExperts(inventory.experts[i], layout.experts[i]));
    }
    malloc_trim(0);
    for (size_t i = 0; i < inventory.latents.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.latents.emplace_back(),
                            LoadLatent(inventory.latents[i], layout.latents[i]));
    }
    for (size_t i = 0; i < inventory.deltas.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.deltas.emplace_back(),
                            LoadDelta(inventory.deltas[i], layout.deltas[i]));
    }
    for (size_t i = 0; i < inventory.norms.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.norms.emplace_back(),
                            LoadNorm(inventory.norms[i], layout.norms[i]));
    }
    for (const StoredTensor* tensor : layout.vectors) {
      WEFT_ASSIGN_OR_RETURN(weights.vectors.emplace_back(), LoadVector(*tensor));
    }
    for (size_t i = 0; i < inventory.projections.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(weights.projections.emplace_back(),
                            LoadProjection(inventory.projections[i], layout.projections[i].parts));
    }
    const std::string settings = plan_.description + SettingsText(*files_.blueprint, context);
    reader_.AddToDigest("settings", std::as_bytes(std::span(settings)));
    Report(plan_.estimated_bytes);
    weights.sites = std::move(sites_);
    weights.bytes = bytes_;
    weights.digest = reader_.digest();
    return weights;
  }

 private:
  absl::StatusOr<std::unique_ptr<NormLayer>> LoadNorm(const NormSpec& spec,
                                                      const StoredNorm& stored) {
    NormWeights weights{spec.kind, spec.epsilon, {1}};
    WEFT_RETURN_IF_ERROR(ReadIfPresent(stored.scale, weights.scale));
    WEFT_RETURN_IF_ERROR(ReadIfPresent(stored.bias, weights.bias));
    const float of_all_channels = weights.scale[0];  // If there is just one.
    weights.scale.resize(spec.width, of_all_channels);
    for (float& scale : weights.scale) {
      scale = spec.gain * (spec.scale == NormSpec::Scale::kOnePlusWeight ? 1 + scale : scale);
    }
    return Counted(backend_.Load(weights));
  }

  absl::StatusOr<std::unique_ptr<Buffer>> LoadVector(const StoredTensor& tensor) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<float> values, reader_.ReadFloats(tensor));
    auto buffer = Counted(backend_.Allocate(DType::kF32, 1, static_cast<int>(values.size())));
    if (buffer.ok()) backend_.Upload(values, (*buffer)->tensor());
    return buffer;
  }

  absl::StatusOr<std::unique_ptr<LinearLayer>> LoadTable(const StoredLinear& stored,
                                                         std::optional<int> bits, float gain = 1,
                                                         float softcap = 0) {
    WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> fused,
                          ReadFused({&stored, 1}, bits, quantization(), reader_));
    LinearWeights& table = fused[0];
    table.activation = softcap == 0 ? Activation::kNone : Activation::kSoftcap;
    table.cap = softcap;
    table.gain = gain;
    return Counted(backend_.Load(table));
  }

  absl::StatusOr<std::vector<LoadedMatrix>> LoadProjection(const ProjectionSpec& spec,
                                                           std::span<const StoredLinear> stored) {
    const std::optional<int> bits = spec.keeps_floats ? std::nullopt : plan_.body_bits;
    WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> matrices,
                          ReadFused(stored, bits, quantization(), reader_));
    const bool gated = spec.join == ProjectionSpec::Join::kGated;
    const bool holds_both = gated && matrices.size() == 1;
    std::vector<LoadedMatrix> loaded;
    auto part = spec.parts.begin();
    for (int column = 0; LinearWeights & weights : matrices) {
      weights.site = static_cast<int>(sites_.size());
      AdapterSite& site = sites_.emplace_back();
      for (int outputs = 0; outputs < OutputsOf(weights.matrix); ++part) {
        outputs += part->selection.OutputsFrom(part->outputs);
        site.parts.push_back(*part);
      }
      LoadedMatrix matrix{.first_column = gated ? 0 : column,
                          .columns = OutputsOf(weights.matrix) / (holds_both ? 2 : 1),
                          .multiplies = gated && !loaded.empty()};
      if (!matrix.multiplies)
        weights.activation = holds_both ? AsGate(spec.activation) : spec.activation;
      weights.gain = spec.gain;
      WEFT_ASSIGN_OR_RETURN(matrix.layer, Counted(backend_.Load(weights)));
      column += matrix.columns;
      loaded.push_back(std::move(matrix));
    }
    return loaded;
  }

  absl::StatusOr<std::unique_ptr<ExpertLayer>> LoadExperts(const ExpertsSpec& spec,
                                                           const StoredExperts& stored) {
    WEFT_ASSIGN_OR_RETURN(ExpertWeights weights,
                          ReadExperts(stored, plan_.body_bits, quantization(), reader_));
    for (LinearWeights& up : weights.up) {
      up.activation = spec.activation;
      up.cap = spec.cap;
    }
    weights.routing = spec.routing;
    WEFT_RETURN_IF_ERROR(ReadIfPresent(stored.routing_biases, weights.routing.biases));
    std::vector<float> gains;
    WEFT_RETURN_IF_ERROR(ReadIfPresent(stored.routing_gains, gains));
    for (size_t expert = 0; expert < gains.size(); ++expert) {
      weights.routing.gains[expert] *= gains[expert];
    }
    return Counted(backend_.Load(weights));
  }

  absl::StatusOr<std::unique_ptr<LatentLayer>> LoadLatent(const LatentSpec& spec,
                                                          const StoredLatent& stored) {
    LatentWeights weights{
        .shape = spec.shape, .norm = {.epsilon = spec.epsilon}, .scale = spec.scale};
    WEFT_ASSIGN_OR_RETURN(weights.norm.scale, reader_.ReadFloats(*stored.norm));
    WEFT_ASSIGN_OR_RETURN(weights.expansion,
                          ReadExpansion(stored.expansion, spec.shape, quantization(), reader_));
    return Counted(backend_.Load(weights));
  }

  absl::StatusOr<std::unique_ptr<DeltaLayer>> LoadDelta(const DeltaSpec& spec,
                                                        const StoredDelta& stored) {
    DeltaWeights weights{.shape = spec.shape,
                         .norm = {.epsilon = spec.epsilon},
                         .alternates_key_heads = spec.alternates_key_heads};
    WEFT_ASSIGN_OR_RETURN(weights.taps, reader_.ReadFloats(*stored.taps));
    WEFT_ASSIGN_OR_RETURN(weights.decay_rates, reader_.ReadFloats(*stored.decay_rates));
    WEFT_ASSIGN_OR_RETURN(weights.step_biases, reader_.ReadFloats(*stored.step_biases));
    WEFT_ASSIGN_OR_RETURN(weights.norm.scale, reader_.ReadFloats(*stored.norm));
    for (float& rate : weights.decay_rates) {
      rate = stored.rates_are_negated ? -rate : static_cast<float>(std::exp(double{rate}));
      if (std::isfinite(rate) && rate >= 0) continue;
      return stored.decay_rates->Error(
          "gives a rate that is negative or beyond any float; the checkpoint is damaged");
    }
    return Counted(backend_.Load(weights));
  }

  absl::Status ReadIfPresent(const StoredTensor* tensor, std::vector<float>& values) {
    if (tensor == nullptr) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(values, reader_.ReadFloats(*tensor));
    return absl::OkStatus();
  }

  const QuantizationConfig& quantization() const { return files_.checkpoint->quantization(); }

  void Report(size_t bytes) const {
    if (on_progress_)
      on_progress_(static_cast<int64_t>(bytes), static_cast<int64_t>(plan_.estimated_bytes));
  }

  template <typename Layer>
  absl::StatusOr<std::unique_ptr<Layer>> Counted(std::unique_ptr<Layer> layer) {
    WEFT_RETURN_IF_ERROR(CheckAllocations(backend_));
    bytes_ += layer->bytes();
    Report(std::min(bytes_, plan_.estimated_bytes - 1));  // The estimate may be a little short.
    return layer;
  }

  const ModelFiles& files_;
  const WeightPlan& plan_;
  Backend& backend_;
  const LoadProgress& on_progress_;
  TensorReader reader_;
  std::vector<AdapterSite> sites_;
  size_t bytes_ = 0;
};

}  // namespace

absl::Status CheckAllocations(const Backend& backend) {
  const std::optional<std::string> failure = backend.failure();
  return failure ? absl::ResourceExhaustedError(*failure) : absl::OkStatus();
}

absl::StatusOr<LoadedWeights> LoadWeights(const ModelFiles& files, const WeightPlan& plan,
                                          int context, Backend& backend, int threads,
                                          const LoadProgress& on_progress) {
  return Loader(files, plan, backend, threads, on_progress).LoadAll(context);
}

}  // namespace weft
