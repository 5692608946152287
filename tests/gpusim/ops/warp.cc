// Instructions that pass values between lanes. The last operand of each names the lanes that take
// part. None of them orders memory.
#include <algorithm>

#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

const Lanes& MembersOf(const Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes& members = *OperandOf(warp, instruction, instruction.operand_count - 1);
  Mask included = 0;
  for (int lane = 0; lane < kLanes; ++lane) included |= members.word[lane] & Bit(lane);
  if ((lanes & ~included) == 0) return members;
  Fail(FaultKind::kDivergence, "lane %d of warp %d is not in its own mask",
       std::countr_zero(lanes & ~included), warp.index);
}

enum class From { kBelow, kAbove, kButterfly, kIndex };

// The operands are the result, whether the source was in range, the value, the lane or distance,
// and the segment's mask and last lane. A source outside the members gives poison.
template <From kFrom>
void Shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes& values = *OperandOf(warp, instruction, 2);
  const Lanes& distances = *OperandOf(warp, instruction, 3);
  const Lanes& limits = *OperandOf(warp, instruction, 4);
  const Lanes& members = MembersOf(warp, instruction, lanes);
  Lanes sources;
  Lanes in_range;
  Lanes result;
  Mask wanted = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int b = distances.word[lane] & 31;
    const int segment = limits.word[lane] >> 8 & 31;
    const int bound = (lane & segment) | (limits.word[lane] & 31 & ~segment);
    int source = (lane & segment) | (b & ~segment);
    if constexpr (kFrom == From::kBelow) source = lane - b;
    if constexpr (kFrom == From::kAbove) source = lane + b;
    if constexpr (kFrom == From::kButterfly) source = lane ^ b;
    const bool valid = kFrom == From::kBelow ? source >= bound : source <= bound;
    source = valid ? source : lane;
    in_range.word[lane] = valid;
    sources.word[lane] = source;
    wanted |= members.word[lane] & (lanes >> lane & 1) << source;
    result.word[lane] = ((members.word[lane] & lanes) >> source & 1) - 1;
  }
  if (const Mask gone = wanted & warp.present & ~lanes) {
    Fail(FaultKind::kDivergence, "warp %d shuffles from lane %d, which has exited", warp.index,
         std::countr_zero(gone));
  }
  for (int lane = 0; lane < kLanes; ++lane) result.word[lane] |= values.word[sources.word[lane]];
  Assign(*OperandOf(warp, instruction, 0), result, lanes);
  Assign(*OperandOf(warp, instruction, 1), in_range, lanes);
}

// Sets each lane's result to `compute(lane, its members that are here)`.
template <typename Compute>
void ForEachMember(Warp& warp, const Instruction& instruction, Mask lanes, Compute compute) {
  const Lanes& members = MembersOf(warp, instruction, lanes);
  Lanes result;
  ForEachLane(lanes,
              [&](int lane) { result.word[lane] = compute(lane, members.word[lane] & lanes); });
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

// The operands are the elected lane, and whether it is this one.
void Elect(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes members = MembersOf(warp, instruction, lanes);
  ForEachLane(lanes, [&](int lane) {
    const int elected = std::countr_zero(members.word[lane] & lanes);
    OperandOf(warp, instruction, 0)->word[lane] = elected;
    OperandOf(warp, instruction, 1)->word[lane] = lane == elected;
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
  if (name == "elect") {
    decoder.Require("sync");
    decoder.Write(32, 2);
    decoder.Read(32);
    instruction.flow = Flow::kMembers;
    instruction.run = Elect;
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
    constexpr Handler kShuffles[] = {Shuffle<From::kBelow>, Shuffle<From::kAbove>,
                                     Shuffle<From::kButterfly>, Shuffle<From::kIndex>};
    instruction.run = kShuffles[decoder.RequireOneOf({"up", "down", "bfly", "idx"})];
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
