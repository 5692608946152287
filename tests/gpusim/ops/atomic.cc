// Fences, and atomics on integers. Those on floats are left unknown: their order would show in the
// result.
#include <algorithm>
#include <cstring>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/ops/lanewise.h"
#include "tests/gpusim/ops/memory_mode.h"

namespace weft::gpusim {
namespace {

enum Operation { kAdd, kMin, kMax, kAnd, kOr, kXor, kIncrement, kDecrement, kExchange, kCompare };

template <typename T>
T Updated(Operation operation, T old, T operand, T replacement) {
  switch (operation) {
    case kAdd:
      return old + operand;
    case kMin:
      return std::min(old, operand);
    case kMax:
      return std::max(old, operand);
    case kAnd:
      return old & operand;
    case kOr:
      return old | operand;
    case kXor:
      return old ^ operand;
    case kIncrement:
      return old >= operand ? 0 : old + 1;
    case kDecrement:
      return old == 0 || old > operand ? operand : old - 1;
    case kExchange:
      return operand;
    default:
      return old == operand ? replacement : old;
  }
}

// The operands are the old value, the address and one or two sources.
template <typename T>
void Atomic(Warp& warp, const Instruction& instruction, Mask lanes) {
  const LanePointers pointers =
      warp.block->memory().Access(warp, instruction, lanes,
                                  {Use::kAtomic, instruction.memory.space,
                                   OperandOf(warp, instruction, 1), instruction.offset});
  ForEachLane(lanes, [&](int lane) {
    T old;
    std::memcpy(&old, pointers[lane], sizeof old);
    const T updated =
        Updated(static_cast<Operation>(instruction.variant), old,
                Get<T>(OperandOf(warp, instruction, 2), lane),
                Get<T>(OperandOf(warp, instruction, instruction.operand_count - 1), lane));
    std::memcpy(pointers[lane], &updated, sizeof updated);
    Set(OperandOf(warp, instruction, 0), lane, old);
  });
}

void Fence(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  warp.block->memory().global_races().Fence(warp.index, lanes);
}

void FenceProxy(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  warp.block->memory().async_proxy().Fence(warp.index, lanes);
}

// A fence with no handler does nothing: barriers are what orders the threads of a cluster.
void DecodeFence(Decoder& decoder) {
  Handler& run = decoder.instruction().run;
  if (decoder.Take("proxy")) {
    decoder.Require("async");
    if (decoder.TakeOneOf({"global", "shared::cta", "shared::cluster"}) != 0) run = FenceProxy;
    return;
  }
  decoder.Take("mbarrier_init") ? decoder.Take("release") : decoder.TakeOneOf({"sc", "acq_rel"});
  if (decoder.RequireOneOf({"cta", "cluster", "gpu", "gl", "sys"}) > 1) run = Fence;
}

}  // namespace

bool DecodeAtomic(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  Instruction& instruction = decoder.instruction();
  if (name == "fence" || name == "membar") {
    DecodeFence(decoder);
    return true;
  }
  if ((name != "atom" && name != "red") || !decoder.PeekType().is_integer()) return false;
  const Type type = decoder.TakeType();
  instruction.memory = TakeMemoryMode(decoder);
  instruction.memory.coherence = Coherence::kAtomic;
  instruction.memory.bytes = type.bits / 8;
  instruction.variant =
      decoder.RequireOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  name == "atom" ? decoder.Write(type.bits) : decoder.WriteScratch();
  instruction.offset = decoder.ReadAddress(instruction.memory.space);
  decoder.Read(type.bits);
  if (instruction.variant == kCompare) decoder.Read(type.bits);
  return WithInteger(type, [&]<typename T>(T) {
    instruction.run = Atomic<T>;
    return true;
  });
}

}  // namespace weft::gpusim
