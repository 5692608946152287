// The sixteen barriers of each block, and the one of the cluster.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/exec/instruction.h"
#include "tests/gpusim/exec/launch.h"

namespace weft::gpusim {

// Instruction::variant of a barrier. Its operands are a result, the barrier's number, the threads
// that it waits for (0 for all) and a predicate to reduce.
enum class BarrierKind { kSync, kArrive, kCount, kAll, kAny };

class Barriers {
 public:
  explicit Barriers(Ordering& ordering) : ordering_(ordering) {}

  void BeginBlock(const Launch& launch);

  void Arrive(Warp& warp, const Instruction& instruction, Mask lanes);
  void ArriveInCluster(const Warp& warp);
  void AwaitCluster(Warp& warp, const Instruction& instruction);
  void Exit(const Warp& warp);

  // A bit for each warp that has not exited, in the cluster or in one of its blocks.
  Mask live_warps() const { return live_warps_; }
  Mask LiveWarpsOf(int rank) const;

 private:
  struct Barrier {
    Mask arrived = 0;  // A bit for each warp.
    Mask waiting = 0;
    uint32_t threads = 0;
    int instruction = 0;
    int true_predicates = 0;
    int predicates = 0;
    Ordering::View view;
  };

  void Park(Warp& warp, const Instruction& instruction, Barrier& barrier);
  void OpenIfComplete(Barrier& barrier, int rank);
  void OpenClusterIfComplete();

  Ordering& ordering_;
  int block_warps_ = 0;
  Mask live_warps_ = 0;
  std::array<Warp*, kMaxWarps> parked_ = {};
  std::vector<std::array<Barrier, 16>> barriers_;  // For each block.
  Barrier cluster_;
  Barrier opened_cluster_;  // `arrived` has the warps that are yet to wait for it.
};

}  // namespace weft::gpusim
