// Moves data to and from a back end, and runs single steps on it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/reference/reference.h"

namespace weft {

using reference::HostMatrix;

std::unique_ptr<Buffer> ToDevice(Backend& backend, DType dtype, const HostMatrix& matrix);
HostMatrix ToHost(Backend& backend, Tensor tensor);

// Appends a sequence whose new tokens start at `first_position`.
void AddSequence(Batch& batch, std::span<const int32_t> tokens, int first_position,
                 std::span<const int32_t> pages);

// The same with a run of pages for each table. A recurrent layer also needs one of Batch::states.
void AddSequenceWithTables(Batch& batch, std::span<const int32_t> tokens, int first_position,
                           std::span<const PageRun> tables);

// Lists a state's pages in the batch, and gives the name by which a StateUse knows it.
int32_t AddState(Batch& batch, std::span<const int32_t> pages);

// One sequence of token 0, for operations that read nothing of a batch but its size.
Batch BatchOfRows(int rows);

// Just large enough for `batch`, so that its step is not rounded up to more tokens. Its tables have
// no windows, and it has no state.
PipelineShape ShapeFor(const Batch& batch, std::vector<AttentionShape> attention = {},
                       int vocabulary = 64);

// Submits and waits. Gives no results if the back end failed.
std::vector<SampleResult> RunBatch(Pipeline& pipeline, const Batch& batch);

// Runs `pass` once, in a pipeline of its own, after the back end has checked its kernels.
std::vector<SampleResult> RunStep(Backend& backend, const Batch& batch, ForwardPass pass);

}  // namespace weft
