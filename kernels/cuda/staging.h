// The pinned memory of one step in flight: a batch on its way to the device, in one piece, and the
// results on their way back.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "kernels/cuda/adapters/kernels.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/planner.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/device_batch.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/delta/segments.h"

namespace weft::cuda {

// A batch on the device, with its rows padded to `size`. Apart from the histories, the pointers
// depend on `size` alone, which lets a recorded step keep them.
struct StagedBatch {
  BatchCounts size;
  DeviceBatch batch;
  std::span<const attention::DevicePlan> attention;  // Valid until the next upload.
  delta::DeviceSegments segments;                    // If the batch has states.
  std::span<const AdapterTile> adapter_tiles;        // On the device. Empty if it has no adapters.
};

class Staging {
 public:
  using Planners = std::span<attention::Planner* const>;

  // Of any batch that a pipeline of that shape takes.
  static size_t MostBytes(const PipelineShape& shape, Planners planners);

  Staging(Context& context, size_t batch_bytes, int most_samples);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Makes a plan with each planner, and queues the copy to `device`. The caller fills in
  // DeviceBatch's two outputs.
  StagedBatch Upload(const Batch& batch, Planners planners, BatchCounts size, bool is_recorded,
                     std::byte* device);
  // Queues the copy of the last upload's results, which ends the step.
  void Download(const SampleResult* device);
  // Waits for the step to end.
  std::span<const SampleResult> Await();

 private:
  // Of a plan, in the upload.
  struct Places {
    std::span<attention::TokenPlace> rows;
    int32_t first_entry = 0;
  };

  Context& context_;
  Memory batch_;
  Memory results_;
  std::vector<Places> places_;
  std::vector<attention::DevicePlan> plans_;
  size_t samples_ = 0;
  cudaEvent_t ended_ = nullptr;
};

}  // namespace weft::cuda
