// Runs a launch, one block after another. Within a block, a warp runs until it waits at a barrier.
// Lanes that branch apart become paths: the one at the lowest instruction runs, and paths that meet
// merge.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/counters.h"
#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/exec/block_memory.h"
#include "tests/gpusim/exec/launch.h"

namespace weft::gpusim {

// Instruction::variant of a barrier. Its operands are a result, the barrier's number, the threads
// that it waits for (0 for all) and a predicate to reduce.
enum class BarrierKind { kSync, kArrive, kCount, kAll, kAny };

class Block {
 public:
  explicit Block(GlobalMemory& global) : memory_(global, ordering_) {}

  // `counters` may be null.
  void RunGrid(const Launch& launch, uint64_t seed, int64_t block_limit, Counters* counters);

  BlockMemory& memory() { return memory_; }
  Ordering& ordering() { return ordering_; }
  Counters* counters() { return counters_; }

  void ArriveAtBarrier(Warp& warp, const Instruction& instruction, Mask lanes);

 private:
  struct Path {
    int next = 0;
    Mask lanes = 0;
    bool waiting = false;  // For other lanes to reach the same instruction.
  };

  struct WarpState : Warp {
    std::vector<Path> paths;               // By rising instruction.
    const Instruction* barrier = nullptr;  // Where it waits.
  };

  struct Barrier {
    Mask arrived = 0;  // A bit for each warp.
    Mask waiting = 0;
    uint32_t threads = 0;
    int instruction = 0;
    int true_predicates = 0;
    int predicates = 0;
    Ordering::View view = {};
  };

  void BeginLaunch();
  void BeginBlock(int64_t block);
  void RunBlock(const std::vector<int64_t>& warp_order);
  void RunWarp(WarpState& warp);
  void RunPath(WarpState& warp, Path path);
  static void Join(WarpState& warp, Path path);
  void Exit(WarpState& warp, Mask lanes);
  void OpenIfComplete(Barrier& barrier);

  Ordering ordering_;
  BlockMemory memory_;
  const Launch* launch_ = nullptr;
  Counters* counters_ = nullptr;
  std::vector<Lanes> registers_;
  std::vector<WarpState> warps_;
  Mask live_warps_ = 0;
  std::array<Barrier, 16> barriers_;
  int64_t branches_left_ = 0;
  int running_ = 0;  // The instruction that a fault is laid to.
};

}  // namespace weft::gpusim
