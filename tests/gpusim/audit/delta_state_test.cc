// What gated DeltaNet reads and writes of its states, and what a recorded step leaves alone.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "tests/gpusim/audit/measure.h"
#include "tests/support/random.h"

namespace weft::gpusim {
namespace {

constexpr DeltaShape kShape{1, 2, 128, 128};
constexpr int kStates = 4;
constexpr int kMostRows = 40;
constexpr size_t kStateBytes =
    sizeof(float) *
    (kShape.key_size * kShape.value_heads * kShape.value_size +
     (DeltaShape::kTaps - 1) * (2 * kShape.key_size + kShape.value_heads * kShape.value_size));

// States go by their numbers.
struct Chunk {
  int rows = 1;
  StateUse use;
};

Chunk InPlace(int state, int rows) { return {rows, {state, {{{state, rows}}}}}; }

// One layer on a simulated H100. Each state has seen one row.
class Layer {
 public:
  explicit Layer(bool is_recorded) {
    Random random(1);
    layer_ = backend_->Load(
        DeltaWeights{kShape,
                     random.Floats(kShape.convolved() * DeltaShape::kTaps, -1, 1),
                     {0.1, 0.2},
                     {0, 1},
                     NormWeights{NormKind::kRms, 1e-6, random.Floats(kShape.value_size, 1, 2)}});
    qkvz_ = ToDevice(*backend_, DType::kF16,
                     random.Values(kMostRows, kShape.convolved() + kShape.values()));
    gates_ = ToDevice(*backend_, DType::kF32, random.Values(kMostRows, 2 * kShape.value_heads));
    PipelineShape shape{{kMostRows, kStates, kMostRows + 1}, {}, 1};
    shape.state_pages = state_pages_;
    pipeline_ = backend_->CreatePipeline(shape, [this](Step& step) {
      const auto rows = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
      step.DeltaRule(*layer_, *pages_, 0, rows(qkvz_), rows(gates_), rows(out_));
    });
    if (is_recorded) pipeline_->RecordSteps();
    std::vector<Chunk> starts(kStates);
    for (int state = 0; state < kStates; ++state) starts[state].use.stores[0] = {state, 1};
    Run(starts);
  }

  // The output is all zeros beforehand.
  std::vector<LaunchCounts> Run(const std::vector<Chunk>& chunks) {
    Batch batch;
    const auto name = [&](int32_t& state) {
      if (state == kNone) return;
      std::vector<int32_t> pages(state_pages_);
      std::iota(pages.rbegin(), pages.rend(), state * state_pages_);
      state = AddState(batch, pages);
    };
    for (Chunk chunk : chunks) {
      AddSequenceOfZeros(batch, chunk.rows, chunk.rows + (chunk.use.from == kNone ? 0 : 1));
      name(chunk.use.from);
      for (StateUse::Store& store : chunk.use.stores) name(store.state);
      batch.states.push_back(chunk.use);
    }
    backend_->Upload(HostMatrix(kMostRows, kShape.values()).values, out_->tensor());
    return CountStep(*backend_, *pipeline_, batch);
  }

  HostMatrix Output() { return ToHost(*backend_, out_->tensor()); }

  // `reads` and `writes` are in whole states.
  void ExpectTraffic(const std::vector<Chunk>& chunks, int reads, int writes) {
    const std::vector<LaunchCounts> launches = Run(chunks);
    EXPECT_EQ(launches.size(), 3);
    AllocationCounts all;
    for (const LaunchCounts& launch : launches) {
      EXPECT_EQ(launch.total.bank_conflicts, 0) << launch.kernel;
      for (const AllocationCounts& allocation : launch.allocations) {
        if (allocation.bytes != pages_->bytes()) continue;
        EXPECT_EQ(allocation.sectors_read_by_width[16], allocation.sectors_read);
        all.sectors_read += allocation.sectors_read;
        all.distinct_sectors_read += allocation.distinct_sectors_read;
        all.sectors_written += allocation.sectors_written;
      }
    }
    EXPECT_EQ(all.sectors_read * kSectorBytes, reads * kStateBytes);
    EXPECT_EQ(all.distinct_sectors_read, all.sectors_read);
    EXPECT_EQ(all.sectors_written * kSectorBytes, writes * kStateBytes);
  }

 private:
  const size_t page_bytes_ = 2 * kShape.cell_bytes();
  const int state_pages_ = kShape.StatePages(1, page_bytes_);
  std::unique_ptr<Backend> backend_ = OpenH100(DType::kF16);
  std::unique_ptr<DeltaLayer> layer_;
  std::unique_ptr<PageMemory> pages_ =
      backend_->CreatePageMemory(kStates * state_pages_, page_bytes_);
  std::unique_ptr<Buffer> qkvz_;
  std::unique_ptr<Buffer> gates_;
  std::unique_ptr<Buffer> out_ = backend_->Allocate(DType::kF16, kMostRows, kShape.values());
  std::unique_ptr<Pipeline> pipeline_;
};

TEST(DeltaStateTest, AStepReadsAStateOnceAndWritesItOnceForEachStore) {
  Layer layer(/*is_recorded=*/true);
  // A graph of four rows.
  layer.ExpectTraffic({InPlace(2, 1), InPlace(0, 1), InPlace(3, 1)}, 3, 3);
  // Too long for a graph.
  layer.ExpectTraffic({InPlace(1, 1), InPlace(0, 37)}, 2, 2);
  // A new sequence with a snapshot, and drafts that are not stored.
  layer.ExpectTraffic({{11, {kNone, {{{1, 2}, {2, 11}}}}}, {3, {0}}}, 1, 2);
}

// Each of these steps replays the graph of 16 rows.
TEST(DeltaStateTest, AGraphServesAnySequencesAndLeavesItsPaddingAlone) {
  const std::vector<std::vector<Chunk>> steps = {
      {InPlace(0, 1), InPlace(1, 10), InPlace(2, 1), InPlace(3, 2)},
      {InPlace(1, 9)},
      {{4, {3, {{{3, 1}}}}}, InPlace(0, 3), InPlace(2, 3)}};
  std::vector<HostMatrix> expected;
  for (const bool is_recorded : {false, true}) {
    Layer layer(is_recorded);
    for (size_t i = 0; i < steps.size(); ++i) {
      const std::vector<LaunchCounts> launches = layer.Run(steps[i]);
      const HostMatrix out = layer.Output();
      if (is_recorded) {
        EXPECT_EQ(launches.front().grid[0], 16);
        EXPECT_TRUE(out.values == expected[i].values) << "step " << i;
      } else {
        EXPECT_TRUE(std::ranges::any_of(out[8], [](float x) { return x != 0; }));
        expected.push_back(out);
      }
    }
  }
}

}  // namespace
}  // namespace weft::gpusim
