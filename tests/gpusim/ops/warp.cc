// Instructions that pass values between lanes. The last operand of each names the lanes that take
// part. None of them orders memory.
#include <algorithm>

#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

Mask MembersOf(const Warp& warp, const Instruction& instruction, int lane) {
  const Mask members = OperandOf(warp, instruction, instruction.operand_count - 1)->word[lane];
  if (members & Bit(lane)) return members;
  Fail(FaultKind::kDivergence, "lane %d of warp %d is not in its own mask %#x", lane, warp.index,
       members);
}

constexpr uint32_t kShuffleUp = 0;  // Then down, butterfly and by index.

// The operands are the result, whether the source was in range, the value, the lane or distance,
// and the segment's mask and last lane.
void Shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes& values = *OperandOf(warp, instruction, 2);
  Lanes result;
  Lanes in_range;
  ForEachLane(lanes, [&](int lane) {
    const int b = OperandOf(warp, instruction, 3)->word[lane] & 31;
    const uint32_t c = OperandOf(warp, instruction, 4)->word[lane];
    const int segment = c >> 8 & 31;
    const int bound = (lane & segment) | (c & 31 & ~segment);
    const int sources[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
    int source = sources[instruction.variant];
    in_range.word[lane] = instruction.variant == kShuffleUp ? source >= bound : source <= bound;
    if (!in_range.word[lane]) source = lane;
    const Mask members = MembersOf(warp, instruction, lane);
    if (members & warp.present & ~lanes & Bit(source)) {
      Fail(FaultKind::kDivergence, "lane %d of warp %d shuffles from lane %d, which has exited",
           lane, warp.index, source);
    }
    result.word[lane] = members & lanes & Bit(source) ? values.word[source] : ~0u;
  });
  Assign(*OperandOf(warp, instruction, 0), result, lanes);
  Assign(*OperandOf(warp, instruction, 1), in_range, lanes);
}

// Sets each lane's result to `compute(lane, its members that are here)`.
template <typename Compute>
void ForEachMember(Warp& warp, const Instruction& instruction, Mask lanes, Compute compute) {
  Lanes result;
  ForEachLane(lanes, [&](int lane) {
    result.word[lane] = compute(lane, MembersOf(warp, instruction, lane) & lanes);
  });
  Assign(*OperandOf(warp, instruction, 0), result, lanes);
}

void Vote(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask votes = TrueLanes(*OperandOf(warp, instruction, 1));
  ForEachMember(warp, instruction, lanes, [&](int /*lane*/, Mask members) {
    const Mask ballot = votes & members;
    const uint32_t results[] = {ballot, ballot == members, ballot != 0,
                                ballot == members || ballot == 0};
    return results[instruction.variant];
  });
}

template <typename T>
void Match(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes* values = OperandOf(warp, instruction, 1);
  ForEachMember(warp, instruction, lanes, [&](int lane, Mask members) {
    Mask equal = 0;
    ForEachLane(members, [&](int other) {
      if (Get<T>(values, other) == Get<T>(values, lane)) equal |= Bit(other);
    });
    return equal;
  });
}

template <typename T>
void Reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes* values = OperandOf(warp, instruction, 1);
  Mask reduced = 0;
  T total = 0;
  ForEachMember(warp, instruction, lanes, [&](int /*lane*/, Mask members) {
    if (members == reduced) return total;
    reduced = members;
    total = Get<T>(values, std::countr_zero(members));
    ForEachLane(members & (members - 1), [&](int other) {
      const T value = Get<T>(values, other);
      const T results[] = {total + value, std::min(total, value), std::max(total, value),
                           total & value, total | value,          total ^ value};
      total = results[instruction.variant];
    });
    return total;
  });
}

void ActiveMask(Warp& warp, const Instruction& instruction, Mask lanes) {
  Assign(*OperandOf(warp, instruction, 0), Broadcast(lanes), lanes);
}

}  // namespace

bool DecodeWarp(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  Instruction& instruction = decoder.instruction();
  if (name == "activemask") {
    decoder.Require("b32");
    decoder.Write(32);
    instruction.run = ActiveMask;
    return true;
  }
  if (name != "shfl" && name != "vote" && name != "match" && name != "redux") return false;
  decoder.Require("sync");
  const Type type = decoder.TakeType();
  instruction.flow = Flow::kMembers;
  const bool two_results = name == "shfl" && decoder.ListSize() == 2;
  decoder.Write(32, two_results ? 2 : 1);
  if (name == "shfl") {
    if (!two_results) decoder.WriteScratch();
    decoder.Read(32);
    decoder.Read(32);
    instruction.variant = decoder.RequireOneOf({"up", "down", "bfly", "idx"});
    instruction.run = Shuffle;
  } else if (name == "vote") {
    instruction.variant = decoder.RequireOneOf({"ballot", "all", "any", "uni"});
    instruction.run = Vote;
  } else if (name == "match") {
    decoder.Require("any");
    instruction.run = type.bits == 64 ? Match<uint64_t> : Match<uint32_t>;
  } else {
    instruction.variant = decoder.RequireOneOf({"add", "min", "max", "and", "or", "xor"});
    instruction.run = type.kind == Type::kSigned ? Reduce<int32_t> : Reduce<uint32_t>;
  }
  decoder.Read(type.bits);
  decoder.Read(32);
  return type.kind != Type::kFloat;
}

}  // namespace weft::gpusim
