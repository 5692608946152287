// The part of SelfCheck for gated DeltaNet.
#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/cuda/delta/delta.h"
#include "kernels/cuda/operands.h"
#include "kernels/cuda/self_check.h"

namespace weft::cuda {

using reference::HostMatrix;

// A prompt that goes on past its store, and then one more token from that store. The state lies in
// pages of the check's own.
void SelfCheck::Delta(const DeltaShape& like) {
  const std::string kernel = std::string(NameOf(dtype_)) + " DeltaNet with heads of " +
                             std::to_string(like.key_size) + " by " +
                             std::to_string(like.value_size);
  if (!IsNew(kernel)) return;
  constexpr int kStored = delta::kSegmentRows + 1;
  constexpr int kRows = kStored + 1;
  const DeltaShape shape{1, 2, like.key_size, like.value_size};
  Operands operands;
  const DeltaWeights weights{shape,
                             operands.Floats(size_t{1} * shape.convolved() * DeltaShape::kTaps),
                             {0.1f, 0.5f},
                             operands.Floats(shape.value_heads),
                             {NormKind::kRms, 1e-6f, operands.Floats(shape.value_size)}};
  const HostMatrix qkvz = operands.Values(kRows, shape.convolved() + shape.values());
  const HostMatrix gates = operands.Values(kRows, 2 * shape.value_heads);
  const HostMatrix expected = reference::DeltaRule(weights, qkvz, gates);

  const delta::DeviceDelta layer(context_, weights);
  const DevicePages states(context_, shape.cells(), shape.cell_bytes());
  std::vector<int32_t> pages(shape.cells());
  std::iota(pages.rbegin(), pages.rend(), 0);
  const Memory device_pages = Memory::CopyOf(context_, pages, "the self-check");
  const Memory scratch =
      Memory::OnDevice(context_, delta::ScratchBytes(shape, kRows), "the self-check");
  const auto device_qkvz = ToDevice(context_, dtype_, qkvz);
  const auto device_gates = ToDevice(context_, DType::kF32, gates);
  const auto check = [&](const std::string& phase, int first, const StateUse& use) {
    const int rows = kRows - first;
    const Batch batch{.tokens = std::vector<int32_t>(rows),
                      .cu_seqlens = {0, rows},
                      .states = {use},
                      .state_pages = pages};
    std::vector<delta::Segment> segments(rows);
    const int count = delta::CutIntoSegments(batch, 0, segments);
    const Memory device_segments = Memory::CopyOf(context_, segments, "the self-check");
    const auto out = Output(context_, dtype_, rows, shape.values());
    layer.Run(context_,
              {{device_segments.as<delta::Segment>(), device_pages.as<int32_t>(), count, 1},
               states,
               0,
               device_qkvz->tensor().Rows(first, rows),
               device_gates->tensor().Rows(first, rows),
               out->tensor()},
              scratch);
    HostMatrix wanted(rows, shape.values());
    std::copy_n(expected[first].data(), wanted.values.size(), wanted.values.begin());
    Compare(kernel + phase, out->tensor(), wanted);
  };
  check(" (prefill)", 0, {.stores = {{{0, kStored}}}});
  check(" (decode)", kStored, {.from = 0});
}

}  // namespace weft::cuda
