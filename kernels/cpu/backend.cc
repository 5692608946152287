#include <algorithm>
#include <string>
#include <utility>

#include "kernels/cpu/adapter.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/buffer.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/delta.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/latent.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/page_memory.h"
#include "kernels/cpu/pipeline.h"
#include "kernels/cpu/system.h"
#include "kernels/half.h"

namespace weft {
namespace cpu {
namespace {

const Kernels& KernelsFor([[maybe_unused]] InstructionSet set) {
#if defined(__x86_64__)
  if (set == InstructionSet::kAvx512) return kAvx512Kernels;
  if (set == InstructionSet::kAvx2) return kAvx2Kernels;
#elif defined(__aarch64__)
  if (set == InstructionSet::kNeon) return kNeonKernels;
#endif
  return kPortableKernels;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, int threads) : machine_{kernels, ThreadPool(threads), {}} {}

  Traits traits() const override { return kCpuTraits; }
  std::string architecture() const override { return machine_.kernels.name; }
  std::string description() const override {
    const int threads = machine_.pool.threads();
    return "cpu (" + architecture() + ", " + std::to_string(threads) +
           (threads == 1 ? " thread)" : " threads)");
  }
  DeviceMemory memory() const override { return SystemMemory(); }
  std::optional<std::string> failure() const override { return machine_.allocator.failure(); }
  std::optional<std::string> Refuses(const AttentionShape& /*shape*/) const override {
    return std::nullopt;
  }

  std::unique_ptr<Buffer> Allocate(DType dtype, int rows, int columns) override {
    return std::make_unique<HostBuffer>(machine_.allocator, dtype, rows, columns);
  }

  void Upload(std::span<const float> values, Tensor to) override {
    ForEachElement(to, values.size(), [&](size_t index, size_t element) {
      StoreFloat(values[index], to.data, to.dtype, element);
    });
  }

  void Download(Tensor from, std::span<float> values) override {
    ForEachElement(from, values.size(), [&](size_t index, size_t element) {
      values[index] = LoadFloat(from.data, from.dtype, element);
    });
  }

  std::unique_ptr<LinearLayer> Load(const LinearWeights& weights) override {
    auto layer = std::make_unique<PackedLinear>(machine_, weights);
    needs_.Include(layer->needs());
    return layer;
  }

  std::unique_ptr<ExpertLayer> Load(const ExpertWeights& weights) override {
    auto layer = std::make_unique<PackedExperts>(machine_, weights);
    needs_.Include(layer->needs());
    return layer;
  }

  std::optional<std::string> RefusesLatent(const LatentShape& shape) const override {
    if (shape.rotated > 0 && shape.key_size > 0) return std::nullopt;
    return "latent attention needs both rotated and unrotated channels in a key, but there are " +
           std::to_string(shape.rotated) + " and " + std::to_string(shape.key_size);
  }

  std::unique_ptr<LatentLayer> Load(const LatentWeights& weights) override {
    auto layer = std::make_unique<PackedLatent>(machine_, weights);
    needs_.Include(layer->needs());
    return layer;
  }

  std::optional<std::string> RefusesDelta(const DeltaShape& shape) const override {
    return PackedDelta::Refuses(shape);
  }

  std::unique_ptr<DeltaLayer> Load(const DeltaWeights& weights) override {
    return std::make_unique<PackedDelta>(weights);
  }

  std::unique_ptr<NormLayer> Load(const NormWeights& weights) override {
    return std::make_unique<HostNorm>(weights);
  }

  std::unique_ptr<Rotary> Load(const RotaryTable& table) override {
    WEFT_CHECK(table.cos.size() == table.sin.size());
    return std::make_unique<HostRotary>(table);
  }

  LoadedAdapter LoadAdapter(const AdapterWeights& weights) const override {
    return PackedAdapter::Load(weights, machine_.kernels);
  }

  std::unique_ptr<PageMemory> CreatePageMemory(int pages, size_t page_bytes) override {
    return std::make_unique<HostPages>(machine_.allocator, pages, page_bytes);
  }

  std::unique_ptr<KvCache> CreateKvCache(const KvCacheShape& shape) override {
    return std::make_unique<PagedCache>(machine_, shape);
  }

  std::unique_ptr<Pipeline> CreatePipeline(const PipelineShape& shape, ForwardPass pass) override {
    return MakePipeline(machine_, shape, needs_, std::move(pass));
  }

  // The kernels run here exactly as they were compiled and tested.
  void Check(const PipelineShape& /*shape*/) override {}

 private:
  // Calls body(index among the view's values, element of the tensor).
  template <typename Body>
  void ForEachElement(const Tensor& tensor, size_t count, Body body) const {
    WEFT_CHECK(count == static_cast<size_t>(tensor.rows) * tensor.columns);
    if (machine_.failed()) return;
    for (size_t row = 0; row < tensor.rows; ++row) {
      for (size_t column = 0; column < tensor.columns; ++column) {
        body(row * tensor.columns + column, row * tensor.stride + column);
      }
    }
  }

  Machine machine_;
  ScratchNeeds needs_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> OpenCpuBackend(InstructionSet instruction_set, int threads) {
  WEFT_CHECK(std::ranges::count(SupportedInstructionSets(), instruction_set) == 1);
  return std::make_unique<cpu::CpuBackend>(cpu::KernelsFor(instruction_set), threads);
}

}  // namespace weft
