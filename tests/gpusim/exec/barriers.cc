#include "tests/gpusim/exec/barriers.h"

#include <utility>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void Barriers::BeginBlock(const Launch& launch) {
  block_warps_ = launch.block_warps();
  live_warps_ = kAllLanes >> (kMaxWarps - launch.cluster_warps());
  barriers_.assign(launch.cluster_blocks(), {});
  cluster_ = opened_cluster_ = {};
}

Mask Barriers::LiveWarpsOf(int rank) const {
  return live_warps_ & (kAllLanes >> (kMaxWarps - block_warps_) << (rank * block_warps_));
}

void Barriers::Park(Warp& warp, const Instruction& instruction, Barrier& barrier) {
  barrier.waiting |= Bit(warp.index);
  warp.parked_at = &instruction;
  parked_[warp.index] = &warp;
}

void Barriers::Arrive(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (lanes != warp.present) {
    Fail(FaultKind::kDivergence, "only lanes %#x of warp %d reach a barrier", lanes, warp.index);
  }
  const uint32_t number = OperandOf(warp, instruction, 1)->word[0];
  const uint32_t threads = OperandOf(warp, instruction, 2)->word[0];
  if (number >= barriers_[warp.rank].size() || threads % kLanes != 0) {
    Fail(FaultKind::kOutOfBounds, "there is no barrier %u for %u threads", number, threads);
  }
  Barrier& barrier = barriers_[warp.rank][number];
  const bool elsewhere = threads == 0 && barrier.instruction != instruction.index;
  if (barrier.arrived != 0 &&
      (barrier.threads != threads || elsewhere || (barrier.arrived & Bit(warp.index)))) {
    throw Failure{FaultKind::kDivergence,
                  Format("warp %d and warp %d disagree about barrier %u", warp.index,
                         std::countr_zero(barrier.arrived), number),
                  barrier.instruction};
  }
  barrier.threads = threads;
  barrier.instruction = instruction.index;
  barrier.arrived |= Bit(warp.index);
  barrier.predicates += std::popcount(lanes);
  barrier.true_predicates += std::popcount(lanes & TrueLanes(*OperandOf(warp, instruction, 3)));
  ordering_.Release(warp.index, kAllLanes, barrier.view);
  if (static_cast<BarrierKind>(instruction.variant) != BarrierKind::kArrive) {
    Park(warp, instruction, barrier);
  }
  OpenIfComplete(barrier, warp.rank);
}

void Barriers::OpenIfComplete(Barrier& barrier, int rank) {
  const int awaited =
      barrier.threads == 0 ? std::popcount(LiveWarpsOf(rank)) : barrier.threads / kLanes;
  if (barrier.arrived == 0 || std::popcount(barrier.arrived) != awaited) return;
  const bool whole_block = barrier.threads == 0 || std::popcount(barrier.waiting) == block_warps_;
  if (whole_block && barriers_.size() == 1) ordering_.SyncBlock();
  ForEachLane(barrier.waiting, [&](int index) {
    Warp& warp = *parked_[index];
    ordering_.Acquire(index, kAllLanes, barrier.view);
    const auto kind = static_cast<BarrierKind>(warp.parked_at->variant);
    uint32_t result = barrier.true_predicates;
    if (kind == BarrierKind::kAll) result = barrier.true_predicates == barrier.predicates;
    if (kind == BarrierKind::kAny) result = barrier.true_predicates > 0;
    *OperandOf(warp, *warp.parked_at, 0) = Broadcast(result);
    warp.parked_at = nullptr;
  });
  barrier = {};
}

void Barriers::ArriveInCluster(const Warp& warp) {
  if ((cluster_.arrived | opened_cluster_.arrived) & Bit(warp.index)) {
    Fail(FaultKind::kDivergence, "warp %d arrives twice at the cluster's barrier", warp.index);
  }
  cluster_.arrived |= Bit(warp.index);
  ordering_.Release(warp.index, kAllLanes, cluster_.view);
  OpenClusterIfComplete();
}

void Barriers::AwaitCluster(Warp& warp, const Instruction& instruction) {
  if ((opened_cluster_.arrived & Bit(warp.index)) == 0) return Park(warp, instruction, cluster_);
  opened_cluster_.arrived &= ~Bit(warp.index);
  ordering_.Acquire(warp.index, kAllLanes, opened_cluster_.view);
}

void Barriers::OpenClusterIfComplete() {
  if (cluster_.arrived == 0 || (live_warps_ & ~cluster_.arrived) != 0) return;
  opened_cluster_ = std::exchange(cluster_, {});
  ForEachLane(opened_cluster_.waiting, [&](int index) {
    AwaitCluster(*parked_[index], *std::exchange(parked_[index]->parked_at, nullptr));
  });
}

void Barriers::Exit(const Warp& warp) {
  live_warps_ &= ~Bit(warp.index);
  for (Barrier& barrier : barriers_[warp.rank]) OpenIfComplete(barrier, warp.rank);
  OpenClusterIfComplete();
}

}  // namespace weft::gpusim
