// Loads, stores and asynchronous copies.
#include <cstring>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/failure.h"
#include "tests/gpusim/ops/memory_mode.h"

namespace weft::gpusim {
namespace {

// The operands are the elements, then the address. The variant says that the registers are 64 bits
// wide. Each lane's bytes are moved as elements of T.
template <typename T>
void Load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int count = instruction.operand_count - 1;
  const LanePointers pointers =
      warp.block->memory().Access(warp, instruction, lanes,
                                  {Use::kRead, instruction.memory.space,
                                   OperandOf(warp, instruction, count), instruction.offset});
  for (int i = 0; i < count; ++i) {
    Lanes* to = OperandOf(warp, instruction, i);
    const auto element = [&](int lane) {
      T value;
      std::memcpy(&value, pointers[lane] + i * sizeof value, sizeof value);
      return value;
    };
    if (instruction.variant) {
      ForEachLane(lanes, [&](int lane) { Set<int64_t>(to, lane, element(lane)); });
    } else {
      ForEachLane(lanes, [&](int lane) { Set(to, lane, element(lane)); });
    }
  }
}

// When every lane reads the same parameter, one reads it for all.
template <typename T>
void LoadParameter(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int count = instruction.operand_count - 1;
  const int first = std::countr_zero(lanes);
  const Lanes& address = *OperandOf(warp, instruction, count);
  uint32_t differences = 0;
  for (const uint32_t word : address.word) differences |= word ^ address.word[first];
  if (differences != 0) return Load<T>(warp, instruction, lanes);
  Load<T>(warp, instruction, Bit(first));
  for (int i = 0; i < count; ++i) {
    for (uint32_t half = 0; half <= instruction.variant; ++half) {
      Lanes& to = OperandOf(warp, instruction, i)[half];
      Assign(to, Broadcast(to.word[first]), lanes);
    }
  }
}

// The operands are the address, then the elements.
template <typename T>
void Store(Warp& warp, const Instruction& instruction, Mask lanes) {
  LaneBytes bytes;
  for (int i = 0; i + 1 < instruction.operand_count; ++i) {
    const Lanes* from = OperandOf(warp, instruction, i + 1);
    for (int lane = 0; lane < kLanes; ++lane) {
      const T value = Get<T>(from, lane);
      std::memcpy(bytes.of[lane] + i * sizeof value, &value, sizeof value);
    }
  }
  warp.block->memory().Access(warp, instruction, lanes,
                              {Use::kWrite, instruction.memory.space,
                               OperandOf(warp, instruction, 0), instruction.offset, &bytes});
}

// The operands are the two addresses, and how many bytes to read before filling with zeros; with
// variant 1, a predicate that says to read none. The bytes move at once: the race detector keeps
// everyone from them until the wait.
void CopyAsync(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t bytes = instruction.memory.bytes;
  Lanes sizes = *OperandOf(warp, instruction, 2);
  Mask reading = 0;
  ForEachLane(lanes, [&](int lane) {
    uint32_t& size = sizes.word[lane];
    if (instruction.variant) size = size & 1 ? 0 : bytes;
    if (size > bytes) Fail(FaultKind::kOutOfBounds, "a copy of %u bytes reads %u", bytes, size);
    if (size > 0) reading |= Bit(lane);
  });
  BlockMemory& memory = warp.block->memory();
  const LanePointers to = memory.Access(
      warp, instruction, lanes,
      {Use::kCopyTarget, Space::kShared, OperandOf(warp, instruction, 0), instruction.offset});
  const LanePointers from =
      memory.Access(warp, instruction, reading,
                    {Use::kRead, Space::kGlobal, OperandOf(warp, instruction, 1),
                     instruction.second_offset, nullptr, &sizes});
  ForEachLane(lanes, [&](int lane) {
    const uint32_t size = sizes.word[lane];
    if (size == 16) {
      std::memcpy(to[lane], from[lane], 16);
      return;
    }
    std::memset(to[lane], 0, bytes);
    if (size > 0) std::memcpy(to[lane], from[lane], size);
  });
}

void CommitCopies(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  warp.block->memory().shared_races().CommitCopies(warp.index, lanes);
}

void AwaitCopies(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.block->memory().shared_races().AwaitCopies(warp.index, lanes, instruction.variant);
}

void AwaitAllCopies(Warp& warp, const Instruction& instruction, Mask lanes) {
  CommitCopies(warp, instruction, lanes);
  AwaitCopies(warp, instruction, lanes);
}

// They change no result. Returns whether a cache policy follows the other operands.
bool TakeCacheHints(Decoder& decoder) {
  decoder.TakeOneOf({"ca", "cs", "lu", "wb", "wt"});
  decoder.TakeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                     "L1::no_allocate"});
  decoder.TakeOneOf({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  decoder.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  return decoder.Take("L2::cache_hint");
}

template <typename T>
Handler HandlerOf(bool loads, Space space) {
  if (!loads) return Store<std::make_unsigned_t<T>>;
  return space == Space::kParameter ? LoadParameter<T> : Load<T>;
}

Handler HandlerOf(bool loads, Space space, Type type) {
  const bool is_signed = type.kind == Type::kSigned;
  switch (type.bits) {
    case 8:
      return is_signed ? HandlerOf<int8_t>(loads, space) : HandlerOf<uint8_t>(loads, space);
    case 16:
      return is_signed ? HandlerOf<int16_t>(loads, space) : HandlerOf<uint16_t>(loads, space);
    case 32:
      return is_signed ? HandlerOf<int32_t>(loads, space) : HandlerOf<uint32_t>(loads, space);
    default:
      return HandlerOf<uint64_t>(loads, space);
  }
}

bool DecodeTransfer(Decoder& decoder, bool loads) {
  Instruction& instruction = decoder.instruction();
  instruction.memory = TakeMemoryMode(decoder);
  const bool has_policy = TakeCacheHints(decoder);
  const int count = 1 << (1 + decoder.TakeOneOf({"v2", "v4"}));
  const Type type = decoder.TakeType();
  if (count * type.bits > 128) return false;
  instruction.memory.bytes = count * type.bits / 8;
  if (loads) {
    instruction.variant = type.bits == 64 || decoder.RegisterBits() == 64;
    decoder.Write(instruction.variant ? 64 : type.bits, count);
  }
  instruction.offset = decoder.ReadAddress(instruction.memory.space);
  if (!loads) decoder.Read(type.bits, count);
  if (has_policy) decoder.Skip();
  instruction.run = HandlerOf(loads, instruction.memory.space, type);
  return true;
}

bool DecodeCopy(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  decoder.Require("async");
  if (const int form = decoder.TakeOneOf({"commit_group", "wait_all", "wait_group"}); form >= 0) {
    constexpr Handler kHandlers[] = {CommitCopies, AwaitAllCopies, AwaitCopies};
    instruction.run = kHandlers[form];
    if (instruction.run == AwaitCopies) instruction.variant = decoder.TakeImmediate();
    return true;
  }
  decoder.RequireOneOf({"shared", "shared::cta"});
  decoder.Require("global");
  if (decoder.RequireOneOf({"ca", "cg"}) == 1) instruction.memory.coherence = Coherence::kUncached;
  const bool has_policy = TakeCacheHints(decoder);
  instruction.offset = decoder.ReadAddress(Space::kShared);
  instruction.second_offset = decoder.ReadAddress(Space::kGlobal);
  instruction.memory.bytes = decoder.TakeImmediate();
  if (decoder.OperandsLeft() > has_policy) {
    instruction.variant = decoder.RegisterBits() == 1;
    decoder.Read(32);
  } else {
    decoder.ReadConstant(instruction.memory.bytes);
  }
  if (has_policy) decoder.Skip();
  instruction.run = CopyAsync;
  return true;
}

// An instruction with no handler does nothing.
bool DecodeHint(Decoder& decoder) {
  decoder.TakeOneOf({"global", "param", "const"});
  decoder.TakeOneOf({"L1", "L2", "tensormap"});
  if (decoder.Take("fractional")) decoder.Require("b64");
  TakeCacheHints(decoder);
  while (decoder.OperandsLeft() > 0) decoder.Skip();
  return true;
}

}  // namespace

bool DecodeLoadStore(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (name == "ld" || name == "st") return DecodeTransfer(decoder, name == "ld");
  if (name == "cp") return DecodeCopy(decoder);
  return (name == "prefetch" || name == "createpolicy") && DecodeHint(decoder);
}

}  // namespace weft::gpusim
