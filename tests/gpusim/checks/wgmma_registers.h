// Checks the registers that wgmmas use: the accumulators, and the fragments of A. A wgmma.fence
// must lie between any other use and the wgmma, and then they are off limits until the wait.
//
// PTX moves values between registers freely, and ptxas takes those moves out. So a move is no use
// of a register: its target inherits the state of its source.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

// Of one warp.
class WgmmaRegisters {
 public:
  void BeginBlock(int warp, int watched_slots);

  bool in_flight() const { return issued_ > finished_; }

  // Any other instruction that names a watched register.
  void Touch(const Instruction& instruction);

  void Fence() { ++period_; }
  void Issue(const Instruction& wgmma);
  void Commit() { ++committed_; }
  void Await(int groups_left);

 private:
  struct State {
    int group = 0;  // Of the last wgmma that used it. Groups count from 1.
    const Instruction* wgmma = nullptr;
    bool accumulates = false;
    // The periods between fences in which other instructions last used it.
    int written = 0;
    int read = 0;
    int instruction = 0;
  };

  void CheckIdle(const State& state, const char* verb) const;
  void Move(const Instruction& instruction);

  int warp_ = 0;
  int period_ = 1;
  int issued_ = 0;  // These three are numbers of groups.
  int committed_ = 0;
  int finished_ = 0;
  std::vector<State> states_;
};

}  // namespace weft::gpusim
