// Runs chunks of sequences through layers of gated DeltaNet, whose states lie in scattered pages.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tests/support/steps.h"

namespace weft::delta_test {

struct Sequence {
  HostMatrix qkvz;
  HostMatrix gates;
};

// One layer, and its inputs.
struct Problem {
  DeltaWeights weights;
  std::vector<Sequence> sequences;
};

// Its inputs are exact in `dtype`. Its heads remember for a few tokens or for dozens.
Problem RandomProblem(const DeltaShape& shape, DType dtype, std::span<const int> lengths,
                      uint64_t seed = 1);

// Some rows of a sequence. States go by their numbers, below Runner::kStates.
struct Chunk {
  int sequence = 0;
  int first_row = 0;
  int rows = 0;
  int32_t from = kNone;
  std::array<StateUse::Store, 2> stores = {};
};

// Starts from the state of the sequence's own number, and leaves its end there.
Chunk InPlace(int sequence, int first_row, int rows);

class Runner {
 public:
  static constexpr int kStates = 5;
  static constexpr int kMostRows = 64;

  // The layers have one shape and one state, and outlive the runner. A page has room for
  // `page_cells` cells and a little more. Every state starts out full of NaN.
  Runner(Backend& backend, std::span<const Problem> layers, int page_cells = 3);
  Runner(Backend& backend, const Problem& problem, int page_cells = 3)
      : Runner(backend, {&problem, 1}, page_cells) {}

  // One step of one layer. Gives each chunk's rows.
  std::vector<HostMatrix> Run(const std::vector<Chunk>& chunks, int layer = 0);
  HostMatrix RunOne(const Chunk& chunk, int layer = 0) { return Run({chunk}, layer)[0]; }

  PageMemory& memory() const { return *memory_; }
  std::span<const int32_t> PagesOf(int state) const;

 private:
  HostMatrix RunRows(const std::vector<Chunk>& chunks, const Sequence& rows, int layer);

  Backend& backend_;
  std::span<const Problem> problems_;
  std::vector<std::unique_ptr<DeltaLayer>> layers_;
  std::vector<int32_t> pages_;  // State after state.
  std::unique_ptr<PageMemory> memory_;
  std::unique_ptr<Buffer> qkvz_;
  std::unique_ptr<Buffer> gates_;
  std::unique_ptr<Buffer> out_;
  int layer_ = 0;  // The one that the pipeline runs.
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace weft::delta_test
