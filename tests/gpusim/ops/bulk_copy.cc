// Bulk copies between global and shared memory, of plain bytes or of a box of a tensor. The bytes
// move at once: the checks keep everyone from them until the wait.
#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/exec/tensor_map.h"
#include "tests/gpusim/failure.h"
#include "tests/gpusim/ops/swizzle.h"

namespace weft::gpusim {
namespace {

// Instruction::variant: the positions of the operands. A load ends with three more: its mbarrier's
// address and offset, and a bit for each block to deliver to (none for the addressed block alone).
struct BulkForm {
  uint8_t shared = 0;
  uint8_t global = 0;  // The bytes, or the tensor's map.
  uint8_t extent = 0;  // The size, or the first of the box's coordinates.
  uint8_t rank = 0;    // 0 for plain bytes.
};

// One thread's copy. In shared memory it is dense, but for the swizzle.
struct BulkCopy {
  // Contiguous bytes of global memory. What no run covers lies outside the tensor.
  struct Run {
    uint64_t address = 0;
    uint32_t offset = 0;  // In the copy.
    uint32_t bytes = 0;
  };

  SharedAddress shared;
  uint32_t bytes = 0;
  uint32_t swizzle_bytes = 0;
  std::vector<Run> runs;

  SharedAddress CellAt(int rank, uint32_t offset) const {
    return {rank, Swizzled(shared.offset + offset, swizzle_bytes)};
  }
};

void RequireMultiple(const char* what, int64_t value, int64_t unit) {
  if (value % unit == 0) return;
  Fail(FaultKind::kMisaligned, "a bulk copy's %s is no multiple of %d", what, int(unit));
}

void AddBox(const TensorMap& map, const int64_t* corner, BulkCopy& copy) {
  const int64_t element_bytes = map.strides[0];
  const uint32_t row_bytes = map.box[0] * element_bytes;
  if (map.swizzle_bytes != 0 && map.swizzle_bytes != row_bytes) {
    Fail(FaultKind::kUnsupported, "a box is narrower than its swizzle");
  }
  RequireMultiple("shared address", copy.shared.offset, 128);
  RequireMultiple("first byte in a row", corner[0] * element_bytes, kCellBytes);
  uint32_t rows = 1;
  for (uint32_t axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];
  copy.bytes = rows * row_bytes;
  copy.swizzle_bytes = map.swizzle_bytes;
  const int64_t begin = std::max<int64_t>(corner[0], 0);
  const int64_t end = std::min<int64_t>(corner[0] + map.box[0], map.sizes[0]);
  for (uint32_t row = 0; row < rows && begin < end; ++row) {
    uint64_t address = map.address + begin * element_bytes;
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const uint64_t coordinate = corner[axis] + rest % map.box[axis];
      inside &= coordinate < map.sizes[axis];
      address += coordinate * map.strides[axis];
    }
    if (!inside) continue;
    const uint32_t offset = int64_t{row} * row_bytes + (begin - corner[0]) * element_bytes;
    copy.runs.push_back({address, offset, static_cast<uint32_t>((end - begin) * element_bytes)});
  }
}

BulkCopy CopyOf(const Warp& warp, const Instruction& instruction, int lane) {
  const auto form = std::bit_cast<BulkForm>(instruction.variant);
  const auto word = [&](int position) {
    return OperandOf(warp, instruction, position)->word[lane];
  };
  const uint64_t global =
      Get<uint64_t>(OperandOf(warp, instruction, form.global), lane) + instruction.second_offset;
  BulkCopy copy = {SharedAddress::Of(warp, word(form.shared) + instruction.offset)};
  if (form.rank == 0) {
    copy.bytes = word(form.extent);
    RequireMultiple("size", copy.bytes, kCellBytes);
    copy.runs = {{global, 0, copy.bytes}};
  } else {
    const TensorMap map = warp.block->memory().TensorMapAt(global);
    if (map.magic != TensorMap::kMagic || map.rank != form.rank) {
      Fail(FaultKind::kOutOfBounds, "that is no map of a tensor with %d axes", form.rank);
    }
    int64_t corner[TensorMap::kMaxRank] = {};
    for (int axis = 0; axis < form.rank; ++axis) corner[axis] = int32_t(word(form.extent + axis));
    AddBox(map, corner, copy);
  }
  constexpr uint32_t kMostSharedBytes = 256 << 10;
  if (copy.bytes > kMostSharedBytes) {
    Fail(FaultKind::kOutOfBounds, "a bulk copy of %u bytes", copy.bytes);
  }
  return copy;
}

void LoadBulk(Warp& warp, const Instruction& instruction, Mask lanes) {
  Block& block = *warp.block;
  BlockMemory& memory = block.memory();
  ForEachLane(lanes, [&](int lane) {
    const Thread thread = {warp.index, lane};
    const BulkCopy copy = CopyOf(warp, instruction, lane);
    std::vector<std::byte> bytes(copy.bytes);
    for (const BulkCopy::Run& run : copy.runs) {
      memory.TransferBulk({thread, run.address, run.bytes, instruction}, Use::kRead,
                          bytes.data() + run.offset);
    }
    const auto from_end = [&](int position) {
      return OperandOf(warp, instruction, instruction.operand_count - position)->word[lane];
    };
    const SharedAddress mbarrier = SharedAddress::Of(warp, from_end(3) + from_end(2));
    if (mbarrier.rank != copy.shared.rank) {
      Fail(FaultKind::kBadMbarrier, "a bulk copy and its mbarrier lie in different blocks");
    }
    block.CheckReachable(copy.shared);
    const Mask ranks = from_end(1) & 0xFFFF;
    ForEachLane(ranks == 0 ? Bit(copy.shared.rank) : ranks, [&](int rank) {
      block.CheckReachable({rank});
      const AsyncProxy::Id id = memory.async_proxy().Begin(
          AsyncProxy::Kind::kBulkLoad, Bit(warp.index), lane, instruction.index);
      for (uint32_t offset = 0; offset < copy.bytes; offset += kCellBytes) {
        std::memcpy(memory.UseAsync(id, copy.CellAt(rank, offset)), &bytes[offset], kCellBytes);
      }
      block.mbarriers().Deliver(block.mbarriers().Find(thread, {rank, mbarrier.offset}), id,
                                copy.bytes);
    });
  });
}

void StoreBulk(Warp& warp, const Instruction& instruction, Mask lanes) {
  BlockMemory& memory = warp.block->memory();
  ForEachLane(lanes, [&](int lane) {
    const BulkCopy copy = CopyOf(warp, instruction, lane);
    const AsyncProxy::Id id = memory.async_proxy().Begin(AsyncProxy::Kind::kBulkStore,
                                                         Bit(warp.index), lane, instruction.index);
    std::vector<std::byte> bytes(copy.bytes);
    for (uint32_t offset = 0; offset < copy.bytes; offset += kCellBytes) {
      std::memcpy(&bytes[offset], memory.UseAsync(id, copy.CellAt(warp.rank, offset)), kCellBytes);
    }
    for (const BulkCopy::Run& run : copy.runs) {
      memory.TransferBulk({{warp.index, lane}, run.address, run.bytes, instruction}, Use::kWrite,
                          bytes.data() + run.offset);
    }
  });
}

void CommitBulkStores(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  ForEachLane(lanes, [&](int lane) {
    warp.block->memory().async_proxy().Commit(AsyncProxy::Kind::kBulkStore, {warp.index, lane});
  });
}

void AwaitBulkStores(Warp& warp, const Instruction& instruction, Mask lanes) {
  ForEachLane(lanes, [&](int lane) {
    warp.block->memory().async_proxy().Await(AsyncProxy::Kind::kBulkStore, {warp.index, lane},
                                             instruction.variant);
  });
}

void DecodeBulkTransfer(Decoder& decoder, int rank) {
  Instruction& instruction = decoder.instruction();
  const bool loads = decoder.RequireOneOf({"bulk_group", "mbarrier::complete_tx::bytes"}) == 1;
  decoder.RequireOneOf({"shared::cta", "shared::cluster"});
  BulkForm form = {.rank = static_cast<uint8_t>(rank)};
  for (const bool shared : {loads, !loads}) {
    (shared ? form.shared : form.global) = instruction.operand_count;
    (shared ? instruction.offset : instruction.second_offset) =
        decoder.ReadAddress(shared ? Space::kShared : Space::kGlobal, shared ? 0 : rank);
  }
  form.extent = rank > 0 ? form.global + 1 : instruction.operand_count;
  if (rank == 0) decoder.Read(32);
  if (loads) {
    decoder.ReadConstant(decoder.ReadAddress(Space::kShared));
    decoder.Take("multicast::cluster") ? decoder.Read(16) : decoder.ReadConstant(0);
  }
  if (decoder.Take("L2::cache_hint")) decoder.Skip();
  instruction.memory = {Space::kGlobal, Coherence::kUncached, kCellBytes};
  instruction.variant = std::bit_cast<uint32_t>(form);
  instruction.run = loads ? LoadBulk : StoreBulk;
}

}  // namespace

bool DecodeBulkCopy(Decoder& decoder) {
  if (decoder.mnemonic() != "cp" || !decoder.Take("bulk")) return false;
  Instruction& instruction = decoder.instruction();
  decoder.Require("async");
  if (decoder.Take("commit_group")) {
    instruction.run = CommitBulkStores;
    return true;
  }
  if (decoder.Take("wait_group")) {
    decoder.Take("read");
    instruction.variant = decoder.TakeImmediate();
    instruction.run = AwaitBulkStores;
    return true;
  }
  const int rank =
      decoder.Take("tensor") ? 1 + decoder.RequireOneOf({"1d", "2d", "3d", "4d", "5d"}) : 0;
  decoder.Take("tile");
  decoder.Require("global");
  if (!decoder.Take("prefetch")) {
    DecodeBulkTransfer(decoder, rank);
    return true;
  }
  decoder.Require("L2");
  decoder.Take("L2::cache_hint");
  while (decoder.OperandsLeft() > 0) decoder.Skip();
  return true;
}

}  // namespace weft::gpusim
