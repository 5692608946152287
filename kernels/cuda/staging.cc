#include "kernels/cuda/staging.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/check.h"

namespace weft::cuda {
namespace {

using attention::ItemRange;
using attention::TokenPlace;
using attention::WorkItem;

struct ItemRanges {
  ItemRange narrow;
  ItemRange wide;
};

// Lays arrays end to end. Each starts at a multiple of its element's size, so it can also be found
// by an index from the very start.
class Packer {
 public:
  Packer(const Memory& host, std::byte* device) : host_(host), device_(device) {}

  size_t bytes() const { return bytes_; }

  // Fills up to `count` elements with default ones.
  template <typename T>
  std::span<T> Append(const std::vector<T>& values, size_t count = 0) {
    const std::span<T> array = Reserve<T>(std::max(count, values.size()));
    std::uninitialized_fill(std::uninitialized_copy(values.begin(), values.end(), array.begin()),
                            array.end(), T{});
    return array;
  }

  template <typename T>
  std::span<T> Reserve(size_t count) {
    const size_t first = CeilDiv(bytes_, sizeof(T));
    bytes_ = (first + count) * sizeof(T);
    WEFT_CHECK(bytes_ <= host_.bytes());
    return {host_.as<T>() + first, count};
  }

  template <typename T>
  int32_t IndexOf(std::span<T> array) const {
    return static_cast<int32_t>(array.data() - host_.as<T>());
  }
  template <typename T>
  const T* OnDevice(std::span<T> array) const {
    return Start<T>() + IndexOf(array);
  }
  template <typename T>
  const T* Start() const {
    return reinterpret_cast<const T*>(device_);
  }

 private:
  const Memory& host_;
  std::byte* device_;
  size_t bytes_ = 0;
};

template <typename T>
size_t RoomFor(size_t count) {
  return (count + 1) * sizeof(T);
}

}  // namespace

size_t Staging::MostBytes(const BatchLimits& limits, int vocabulary,
                          std::span<attention::Attention> attention) {
  const size_t pages = static_cast<size_t>(limits.sequences) * CeilDiv(limits.context, kPageTokens);
  size_t bytes = sizeof(BatchCounts) + RoomFor<ItemRanges>(attention.size()) +
                 RoomFor<int32_t>(limits.tokens) + RoomFor<SampleRow>(limits.tokens) +
                 RoomFor<TokenPlace>(limits.tokens) + RoomFor<int32_t>(pages) +
                 RoomFor<LogitBias>(static_cast<size_t>(limits.sequences) * kMaxBiasesPerRow) +
                 RoomFor<uint32_t>(static_cast<size_t>(limits.masks()) * MaskWords(vocabulary)) +
                 RoomFor<SlotHistory>(limits.sequences) + RoomFor<int32_t>(limits.context);
  for (attention::Attention& one : attention)
    bytes += RoomFor<WorkItem>(one.planner().most_items());
  return bytes;
}

Staging::Staging(Context& context, size_t batch_bytes, int most_samples)
    : context_(context),
      batch_(Memory::Pinned(context, batch_bytes, "a batch")),
      results_(Memory::Pinned(context, most_samples * sizeof(SampleResult), "a batch's results")) {
  if (!context.ok()) return;
  // The waiting thread may as well sleep: the next step is already queued.
  context.Check(cudaEventCreateWithFlags(&ended_, cudaEventBlockingSync | cudaEventDisableTiming),
                "creating an event");
}

Staging::~Staging() {
  if (ended_ != nullptr) context_.Check(cudaEventDestroy(ended_), "destroying an event");
}

StagedBatch Staging::Upload(const Batch& batch, std::span<attention::Attention> attention,
                            BatchCounts size, bool is_recorded, std::byte* device) {
  Packer packer(batch_, device);
  StagedBatch staged{.size = size};
  packer.Reserve<BatchCounts>(1).front() = {static_cast<int32_t>(batch.tokens.size()),
                                            static_cast<int32_t>(batch.samples.size())};
  staged.batch.counts = packer.Start<BatchCounts>();
  const std::span<ItemRanges> ranges = packer.Reserve<ItemRanges>(attention.size());
  staged.batch.tokens = packer.OnDevice(packer.Append(batch.tokens, size.tokens));
  const std::span<SampleRow> samples = packer.Append(batch.samples, size.samples);
  staged.batch.samples = packer.OnDevice(samples);

  // After the pages an array's place changes from step to step, so kernels reach it by an index.
  const auto append_items = [&](const std::vector<WorkItem>& items) {
    return ItemRange{packer.IndexOf(packer.Append(items)), static_cast<int32_t>(items.size())};
  };
  plans_.resize(attention.size());
  attention::DevicePlan shared{.items = packer.Start<WorkItem>()};
  for (size_t i = 0; i < attention.size(); ++i) {
    const attention::Plan& plan = attention[i].planner().Make(batch, /*narrow_only=*/is_recorded);
    if (i == 0) {
      shared.places = packer.OnDevice(packer.Append(plan.places, size.tokens));
      shared.pages = packer.OnDevice(packer.Append(plan.pages));
    }
    ranges[i] = {append_items(plan.narrow), append_items(plan.wide)};
    plans_[i] = shared;
    if (!plan.narrow.empty()) plans_[i].narrow = &packer.OnDevice(ranges)[i].narrow;
    if (!plan.wide.empty()) plans_[i].wide = &packer.OnDevice(ranges)[i].wide;
    plans_[i].wide_items = ranges[i].wide.count;
    plans_[i].items_append = plan.items_append;
  }
  staged.attention = plans_;

  const int32_t first_bias = packer.IndexOf(packer.Append(batch.biases));
  const int32_t first_mask = packer.IndexOf(packer.Append(batch.masks));
  for (SampleRow& row : samples) {
    row.first_bias += first_bias;
    if (row.mask != kNone) row.mask += first_mask;
  }
  staged.batch.masks = packer.Start<uint32_t>();
  staged.batch.biases = packer.Start<LogitBias>();

  staged.batch.slot_histories = packer.OnDevice(packer.Append(batch.slot_histories));
  staged.batch.history = packer.OnDevice(packer.Append(batch.history));

  samples_ = batch.samples.size();
  context_.Check(cudaMemcpyAsync(device, batch_.as<void>(), packer.bytes(), cudaMemcpyHostToDevice,
                                 context_.stream()),
                 "uploading a batch");
  return staged;
}

void Staging::Download(const SampleResult* device) {
  if (context_.ok() && samples_ > 0) {
    context_.Check(cudaMemcpyAsync(results_.as<void>(), device, samples_ * sizeof(SampleResult),
                                   cudaMemcpyDeviceToHost, context_.stream()),
                   "downloading results");
  }
  if (context_.ok()) context_.Check(cudaEventRecord(ended_, context_.stream()), "ending a step");
}

std::span<const SampleResult> Staging::Await() {
  if (context_.ok()) context_.Check(cudaEventSynchronize(ended_), "running a step");
  return {results_.as<SampleResult>(), samples_};
}

}  // namespace weft::cuda
