// The instructions for mbarriers. The first operand of each is its result, and the second the
// mbarrier's address.
#include <cstring>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

// Calls `visit` with each mbarrier that the lanes name, and the lanes that agree on it and on the
// third operand.
template <typename Visit>
void ForEachMbarrier(Warp& warp, const Instruction& instruction, Mask lanes, Visit visit) {
  const Lanes& addresses = *OperandOf(warp, instruction, 1);
  const Lanes& values = *OperandOf(warp, instruction, 2);
  while (lanes != 0) {
    const int first = std::countr_zero(lanes);
    Mask alike = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool same =
          addresses.word[lane] == addresses.word[first] && values.word[lane] == values.word[first];
      alike |= Mask{same} << lane;
    }
    alike &= lanes;
    lanes &= ~alike;
    const auto address = SharedAddress::Of(warp, addresses.word[first] + instruction.offset);
    warp.block->CheckReachable(address);
    visit(warp.block->mbarriers().Find({warp.index, first}, address), alike, values.word[first]);
  }
}

// The third operand is the count.
void InitMbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes* addresses = OperandOf(warp, instruction, 1);
  LaneBytes bytes;
  ForEachLane(lanes, [&](int lane) {
    const uint64_t held = warp.block->mbarriers().Create(
        {warp.index, lane}, addresses->word[lane] + instruction.offset,
        OperandOf(warp, instruction, 2)->word[lane], instruction.index);
    std::memcpy(bytes.of[lane], &held, sizeof held);
  });
  warp.block->memory().Access(warp, instruction, lanes,
                              {Use::kWrite, Space::kShared, addresses, instruction.offset, &bytes});
}

void InvalidateMbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  const LaneBytes zeros = {};
  warp.block->memory().Access(
      warp, instruction, lanes,
      {Use::kWrite, Space::kShared, OperandOf(warp, instruction, 1), instruction.offset, &zeros});
}

// The third operand is the count or, with variant 1, the bytes to expect before one arrival. The
// result is left unwritten, since only the waits that take a parity are known here.
void ArriveAtMbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mbarriers& mbarriers = warp.block->mbarriers();
  ForEachMbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, Mask alike, uint32_t value) {
    warp.block->ordering().Release(warp.index, alike, mbarrier.released);
    ForEachLane(alike, [&](int /*lane*/) {
      if (instruction.variant) mbarriers.ExpectBytes(mbarrier, value);
      mbarriers.Arrive(mbarrier, instruction.variant ? 1 : value);
    });
  });
}

void ExpectAtMbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  ForEachMbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, Mask alike, int64_t bytes) {
    warp.block->mbarriers().ExpectBytes(mbarrier, bytes * std::popcount(alike));
  });
}

// A wait that comes too early always fails, as it may on a GPU, and only then sleeps.
void TestMbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  ForEachMbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, Mask alike, uint32_t parity) {
    const bool ended = warp.block->mbarriers().Test(mbarrier, parity, warp.index, alike);
    if (!ended) warp.block->SleepOn(mbarrier);
    Assign(*OperandOf(warp, instruction, 0), Broadcast(ended), alike);
  });
}

}  // namespace

bool DecodeMbarrier(Decoder& decoder) {
  if (decoder.mnemonic() == "mapa") {
    decoder.Require("shared::cluster");
    decoder.Require("u32");
    return Lanewise(decoder, [](uint32_t address, uint32_t rank) {
      return SharedAddress::InBlock(address, rank);
    });
  }
  if (decoder.mnemonic() != "mbarrier") return false;
  Instruction& instruction = decoder.instruction();
  constexpr Handler kHandlers[] = {InitMbarrier,     InvalidateMbarrier, ArriveAtMbarrier,
                                   ExpectAtMbarrier, TestMbarrier,       TestMbarrier};
  instruction.run = kHandlers[decoder.RequireOneOf(
      {"init", "inval", "arrive", "expect_tx", "try_wait", "test_wait"})];
  const bool arrives = instruction.run == ArriveAtMbarrier;
  const bool tests = instruction.run == TestMbarrier;
  instruction.variant = arrives && decoder.Take("expect_tx");
  instruction.memory.bytes = sizeof(uint64_t);
  decoder.TakeOneOf({"shared", "shared::cta", "shared::cluster"});
  decoder.Take(arrives ? "release" : tests ? "acquire" : "relaxed");
  decoder.TakeOneOf({"cta", "cluster"});
  decoder.Require("b64");
  arrives || tests ? decoder.Write(tests ? 1 : 64) : decoder.WriteScratch();
  // The low half of a generic address is the shared one.
  instruction.offset = decoder.ReadAddress(Space::kShared);
  decoder.OperandsLeft() > 0 ? decoder.Read(32) : decoder.ReadConstant(1);
  if (!tests) return true;
  decoder.Require("parity");
  if (decoder.OperandsLeft() > 0) decoder.Skip();  // How long to try.
  instruction.flow = Flow::kMaySleep;
  return true;
}

}  // namespace weft::gpusim
