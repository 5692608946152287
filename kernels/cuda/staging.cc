#include "kernels/cuda/staging.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/adapters/adapted_linear.h"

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

// Plans with the same places and pages share the copy of the first of them.
size_t OwnerOfPages(Staging::Planners planners, size_t index) {
  size_t owner = 0;
  while (!planners[owner]->PagesLike(*planners[index])) ++owner;
  return owner;
}

// Also fills `places`. Returns the index of the first entry.
int32_t AppendPages(Packer& packer, const attention::Plan& plan, std::span<TokenPlace> places) {
  const int32_t first_entry = packer.IndexOf(packer.Append(plan.pages));
  const auto padding = std::ranges::transform(plan.places, places.begin(), [&](TokenPlace place) {
                         return TokenPlace{place.position, first_entry + place.entry};
                       }).out;
  std::fill(padding, places.end(), TokenPlace{});
  return first_entry;
}

ItemRange AppendItems(Packer& packer, const std::vector<WorkItem>& items, int32_t first_entry) {
  const std::span<WorkItem> copy = packer.Append(items);
  for (WorkItem& item : copy) item.first_page += first_entry;
  return {packer.IndexOf(copy), static_cast<int32_t>(copy.size())};
}

}  // namespace

size_t Staging::MostBytes(const PipelineShape& shape, Planners planners) {
  const BatchLimits& limits = shape.limits;
  size_t bytes =
      sizeof(BatchCounts) + RoomFor<ItemRanges>(planners.size()) + RoomFor<int32_t>(limits.tokens) +
      RoomFor<SampleRow>(limits.tokens) +
      RoomFor<LogitBias>(static_cast<size_t>(limits.sequences) * kMaxBiasesPerRow) +
      RoomFor<uint32_t>(static_cast<size_t>(limits.masks()) * MaskWords(shape.vocabulary)) +
      RoomFor<SlotHistory>(limits.sequences) + RoomFor<int32_t>(limits.context);
  for (size_t i = 0; i < planners.size(); ++i) {
    bytes += RoomFor<WorkItem>(planners[i]->most_items());
    if (OwnerOfPages(planners, i) != i) continue;
    bytes += RoomFor<TokenPlace>(limits.tokens) + RoomFor<int32_t>(planners[i]->most_pages());
  }
  if (shape.state_pages > 0) {
    // A sequence names the state that it starts from, and one for each store.
    constexpr size_t kStates = 1 + StateUse().stores.size();
    bytes += RoomFor<delta::Segment>(limits.tokens) +
             RoomFor<int32_t>(kStates * limits.sequences * shape.state_pages);
  }
  if (shape.takes_adapters) bytes += RoomFor<AdapterTile>(limits.tokens);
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

StagedBatch Staging::Upload(const Batch& batch, Planners planners, BatchCounts size,
                            bool is_recorded, std::byte* device) {
  Packer packer(batch_, device);
  StagedBatch staged{.size = size};
  packer.Reserve<BatchCounts>(1).front() = {static_cast<int32_t>(batch.tokens.size()),
                                            static_cast<int32_t>(batch.samples.size())};
  staged.batch.counts = packer.Start<BatchCounts>();
  const std::span<ItemRanges> ranges = packer.Reserve<ItemRanges>(planners.size());
  staged.batch.tokens = packer.OnDevice(packer.Append(batch.tokens, size.tokens));
  const std::span<SampleRow> samples = packer.Append(batch.samples, size.samples);
  staged.batch.samples = packer.OnDevice(samples);
  std::span<delta::Segment> segments;
  if (!batch.states.empty()) segments = packer.Reserve<delta::Segment>(size.tokens);
  if (!batch.adapters.empty()) {
    const std::span<AdapterTile> tiles = packer.Reserve<AdapterTile>(size.tokens);
    const size_t count = CutIntoTiles(batch, tiles);
    staged.adapter_tiles = {packer.OnDevice(tiles), is_recorded ? tiles.size() : count};
  }

  places_.resize(planners.size());
  for (size_t i = 0; i < planners.size(); ++i) {
    const size_t owner = OwnerOfPages(planners, i);
    places_[i].rows = owner == i ? packer.Reserve<TokenPlace>(size.tokens) : places_[owner].rows;
  }

  // From here on an array's place changes from step to step, so kernels reach it by an index.
  plans_.resize(planners.size());
  for (size_t i = 0; i < planners.size(); ++i) {
    const attention::Plan& plan = planners[i]->Make(batch, /*narrow_only=*/is_recorded);
    Places& places = places_[i];
    if (const size_t owner = OwnerOfPages(planners, i); owner == i) {
      places.first_entry = AppendPages(packer, plan, places.rows);
    } else {
      places.first_entry = places_[owner].first_entry;
    }
    ranges[i] = {AppendItems(packer, plan.narrow, places.first_entry),
                 AppendItems(packer, plan.wide, places.first_entry)};
    const ItemRanges& on_device = packer.OnDevice(ranges)[i];
    plans_[i] = {.places = packer.OnDevice(places.rows),
                 .pages = packer.Start<int32_t>(),
                 .items = packer.Start<WorkItem>(),
                 .narrow = plan.narrow.empty() ? nullptr : &on_device.narrow,
                 .wide = plan.wide.empty() ? nullptr : &on_device.wide,
                 .wide_items = ranges[i].wide.count,
                 .items_append = plan.items_append};
  }
  staged.attention = plans_;

  if (!segments.empty()) {
    const int32_t first_page = packer.IndexOf(packer.Append(batch.state_pages));
    const int count = delta::CutIntoSegments(batch, first_page, segments);
    staged.segments = {packer.OnDevice(segments), packer.Start<int32_t>(),
                       is_recorded ? size.tokens : count,
                       is_recorded ? size.tokens : batch.sequences()};
  }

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
