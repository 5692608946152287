#include "tests/gpusim/checks/wgmma_registers.h"

#include <algorithm>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void WgmmaRegisters::BeginBlock(int warp, int watched_slots) {
  warp_ = warp;
  period_ = 1;
  issued_ = committed_ = finished_ = 0;
  states_.assign(watched_slots, {});
}

void WgmmaRegisters::CheckIdle(const State& state, const char* verb) const {
  if (state.group <= finished_) return;
  throw Failure{FaultKind::kMissingWait,
                Format("warp %d %s %s of a wgmma in flight", warp_, verb,
                       state.accumulates ? "an accumulator" : "an A register"),
                state.wgmma->index};
}

void WgmmaRegisters::Move(const Instruction& instruction) {
  State& target = states_[instruction.operands[0]];
  const Slot from = instruction.operands[1];
  const State constant = {.written = period_, .instruction = instruction.index};
  const State source = from < states_.size() ? states_[from] : constant;
  if (source.group <= finished_) CheckIdle(target, "writes");
  target = source;
  target.read = 0;
}

void WgmmaRegisters::Touch(const Instruction& instruction) {
  if (instruction.is_move && instruction.operands[0] < states_.size()) return Move(instruction);
  for (int position = 0; position < instruction.operand_count; ++position) {
    if (instruction.operands[position] >= states_.size()) continue;
    State& state = states_[instruction.operands[position]];
    const bool writes = instruction.written >> position & 1;
    if (writes || state.accumulates) CheckIdle(state, writes ? "writes" : "reads");
    (writes ? state.written : state.read) = period_;
    state.instruction = instruction.index;
  }
}

void WgmmaRegisters::Issue(const Instruction& wgmma) {
  if (period_ == 1) Fail(FaultKind::kMissingFence, "warp %d has run no wgmma.fence", warp_);
  issued_ = committed_ + 1;
  for (int i = 0; i < wgmma.fragments.size(); ++i) {
    State& state = states_[wgmma.fragments[i]];
    const bool accumulates = i < wgmma.accumulators;
    if (state.written == period_ || (accumulates && state.read == period_)) {
      throw Failure{FaultKind::kMissingFence,
                    Format("warp %d has run no wgmma.fence since it used %s", warp_,
                           accumulates ? "an accumulator" : "an A register"),
                    state.instruction};
    }
    // Wgmmas in flight may share their A, and those of one shape their accumulators.
    const bool shares = accumulates == state.accumulates &&
                        (!accumulates || state.wgmma->accumulators == wgmma.accumulators);
    if (!shares) CheckIdle(state, "reuses");
    state.group = issued_;
    state.wgmma = &wgmma;
    state.accumulates = accumulates;
  }
}

void WgmmaRegisters::Await(int groups_left) {
  finished_ = std::max(finished_, committed_ - groups_left);
}

}  // namespace weft::gpusim
