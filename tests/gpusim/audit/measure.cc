#include "tests/gpusim/audit/measure.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/experts/packed_experts.h"
#include "tests/gpusim/gpusim.h"
#include "tests/support/steps.h"

namespace weft::gpusim {
namespace {

const LaunchCounts& WithMostMmas(const std::vector<LaunchCounts>& launches) {
  WEFT_CHECK(!launches.empty());
  return *std::ranges::max_element(launches, {}, [](const auto& l) { return l.total.mmas; });
}

std::vector<InstructionCounts> MainLoopsOf(const LaunchCounts& launch) {
  std::set<int> main_loops;
  for (const InstructionCounts& instruction : launch.instructions) {
    if (instruction.counts.mmas == 0) continue;
    WEFT_CHECK(!instruction.loops.empty());
    main_loops.insert(instruction.loops.back());
  }
  std::vector<InstructionCounts> inside;
  for (const InstructionCounts& instruction : launch.instructions) {
    const auto is_main = [&](int loop) { return main_loops.contains(loop); };
    if (std::ranges::any_of(instruction.loops, is_main)) inside.push_back(instruction);
  }
  return inside;
}

Measurement Begin(const LaunchCounts& launch) {
  Counts loops;
  std::map<std::string, uint64_t> by_opcode;
  std::set<std::string> remarks;
  for (const InstructionCounts& instruction : MainLoopsOf(launch)) {
    loops += instruction.counts;
    by_opcode[instruction.opcode] += instruction.counts.instructions;
    if (instruction.counts.bank_conflicts > 0) remarks.insert("conflicts at " + instruction.source);
  }
  for (const InstructionCounts& instruction : launch.instructions) {
    if (instruction.global_load_bytes % 16 != 0)
      remarks.insert(instruction.opcode + " at " + instruction.source);
  }
  WEFT_CHECK(loops.mmas > 0);
  std::string details = launch.kernel + "\nFor 100 mma:";
  for (const auto& [opcode, count] : by_opcode) {
    details += " " + std::to_string(100 * count / loops.mmas) + " " + opcode;
  }
  for (const std::string& remark : remarks) details += "\n" + remark;
  return {.working_blocks = launch.working_blocks,
          .load_bytes = 16,
          .bank_conflicts = loops.bank_conflicts,
          .instructions_per_mma =
              static_cast<double>(loops.instructions) / static_cast<double>(loops.mmas),
          .details = details};
}

void NoteLoads(const AllocationCounts& allocation, Measurement& measurement) {
  for (int bytes = 1; bytes < measurement.load_bytes; ++bytes) {
    if (allocation.sectors_read_by_width[bytes] > 0) measurement.load_bytes = bytes;
  }
}

double ReadsPerByte(const AllocationCounts& allocation, size_t bytes) {
  return static_cast<double>(allocation.sectors_read * kSectorBytes) / static_cast<double>(bytes);
}

}  // namespace

std::unique_ptr<Backend> OpenH100(DType activations) {
  Reset({.chip = 90});
  std::unique_ptr<Backend> backend = OpenCudaBackend(0, activations).backend;
  WEFT_CHECK(backend != nullptr);
  return backend;
}

void AddSequenceOfZeros(Batch& batch, int new_tokens, int context) {
  std::vector<int32_t> pages(CeilDiv(context, kPageTokens));
  std::iota(pages.begin(), pages.end(), batch.pages.size());
  AddSequence(batch, std::vector<int32_t>(new_tokens), context - new_tokens, pages);
}

std::vector<LaunchCounts> CountStep(Backend& backend, Pipeline& pipeline, const Batch& batch,
                                    int64_t block_limit) {
  const Settings plain = CurrentSettings();
  Settings counting = plain;
  counting.count = true;
  counting.block_limit = block_limit;
  Configure(counting);
  RunBatch(pipeline, batch);
  Configure(plain);
  WEFT_CHECK(!backend.failure());
  return TakeLaunches();
}

LinearWeights BlankWeights(int inputs, int outputs, int bits, Activation activation) {
  constexpr int kGroupSize = 128;
  const size_t weights = static_cast<size_t>(inputs) * outputs;
  if (bits == 16) {
    return {DenseMatrix{inputs, outputs, DType::kF16, std::vector<std::byte>(2 * weights)},
            {},
            activation};
  }
  return {
      QuantizedMatrix{inputs, outputs, bits, kGroupSize, std::vector<uint32_t>(weights * bits / 32),
                      std::vector<uint8_t>(weights / kGroupSize),
                      std::vector<float>(weights / kGroupSize, 1)},
      {},
      activation};
}

Measurement MeasureLinear(Backend& backend, const LinearLayer& layer, int inputs, int outputs,
                          int rows, int64_t block_limit) {
  const auto in = backend.Allocate(backend.activation_dtype(), rows, inputs);
  const auto out = backend.Allocate(backend.activation_dtype(), rows, outputs);
  const Batch batch = BatchOfRows(rows);
  const auto pipeline = backend.CreatePipeline(ShapeFor(batch), [&](Step& step) {
    step.Linear(layer, in->tensor(), out->tensor(), Combine::kStore);
  });
  const std::vector<LaunchCounts> launches = CountStep(backend, *pipeline, batch, block_limit);

  const LaunchCounts& launch = WithMostMmas(launches);
  Measurement measurement = Begin(launch);
  size_t layer_bytes = 0;
  for (const AllocationCounts& allocation : launch.allocations) {
    if (allocation.sectors_written > 0) continue;
    NoteLoads(allocation, measurement);
    if (allocation.address == in->tensor().data) continue;
    layer_bytes += allocation.bytes;
    measurement.reads_per_byte =
        std::max(measurement.reads_per_byte, ReadsPerByte(allocation, allocation.bytes));
  }
  WEFT_CHECK(layer_bytes == layer.bytes());
  return measurement;
}

Measurement MeasureAttention(Backend& backend, const AttentionShape& shape, bool int8_cache,
                             const RotaryTable& rotary, int sequences, int new_tokens, int context,
                             int64_t block_limit) {
  Batch batch;
  for (int i = 0; i < sequences; ++i) AddSequenceOfZeros(batch, new_tokens, context);
  const int rows = sequences * new_tokens;
  const DType dtype = backend.activation_dtype();
  const auto table = backend.Load(rotary);
  const auto cache = backend.CreateKvCache({1, static_cast<int>(batch.pages.size()), shape.kv_heads,
                                            shape.head_size, dtype, int8_cache});
  const auto qkv =
      backend.Allocate(dtype, rows, (shape.query_heads + 2 * shape.kv_heads) * shape.head_size);
  const auto out = backend.Allocate(dtype, rows, shape.query_heads * shape.head_size);
  const auto pipeline = backend.CreatePipeline(ShapeFor(batch, {shape}), [&](Step& step) {
    step.Attention({}, *table, *cache, qkv->tensor(), out->tensor());
  });
  const std::vector<LaunchCounts> launches = CountStep(backend, *pipeline, batch, block_limit);

  const LaunchCounts& launch = WithMostMmas(launches);
  Measurement measurement = Begin(launch);
  for (const AllocationCounts& allocation : launch.allocations) {
    if (allocation.bytes != cache->bytes()) continue;
    NoteLoads(allocation, measurement);
    measurement.reads_per_byte = ReadsPerByte(allocation, cache->bytes());
  }
  WEFT_CHECK(measurement.reads_per_byte > 0);
  return measurement;
}

ExpertReads MeasureExperts(Backend& backend, const ExpertLayer& layer, const HostMatrix& logits,
                           int sequences) {
  const auto& experts = static_cast<const cuda::PackedExperts&>(layer);
  const int rows = logits.rows;
  const auto scores = ToDevice(backend, DType::kF32, logits);
  const auto in = backend.Allocate(backend.activation_dtype(), rows, experts.up().inputs());
  const auto out = backend.Allocate(DType::kF32, rows, experts.down().outputs());
  const auto pipeline = backend.CreatePipeline({{rows, rows, 1}, {}, 1}, [&](Step& step) {
    const auto view = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
    step.Experts(layer, view(scores), view(in), view(out), Combine::kStore);
  });
  pipeline->RecordSteps();
  Batch batch;
  for (int i = 0; i < sequences; ++i) AddSequenceOfZeros(batch, 1, 1);
  const std::vector<LaunchCounts> launches = CountStep(backend, *pipeline, batch);

  std::set<const void*> weights;
  for (const cuda::PackedLinear* one : {&experts.up(), &experts.down()}) {
    weights.insert({one->matrix().words, one->matrix().scales});
  }
  double expert_bytes = 0;
  ExpertReads reads{.launches = static_cast<int>(launches.size()), .working_blocks = INT64_MAX};
  for (const LaunchCounts& launch : launches) {
    if (launch.total.mmas == 0) continue;
    reads.working_blocks = std::min(reads.working_blocks, launch.working_blocks);
    for (const AllocationCounts& allocation : launch.allocations) {
      if (!weights.contains(allocation.address)) continue;
      expert_bytes += static_cast<double>(allocation.bytes) / logits.columns;
      reads.touched += static_cast<double>(allocation.distinct_sectors_read * kSectorBytes);
      reads.read += static_cast<double>(allocation.sectors_read * kSectorBytes);
    }
  }
  reads.touched /= expert_bytes;
  reads.read /= expert_bytes;
  return reads;
}

int CountChosen(const Routing& routing, const HostMatrix& logits, int rows) {
  std::set<int> chosen;
  for (int row = 0; row < rows; ++row) {
    for (const auto& one : reference::Route(routing, logits[row])) chosen.insert(one.expert);
  }
  return static_cast<int>(chosen.size());
}

}  // namespace weft::gpusim
