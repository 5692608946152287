// The tensor cores' instructions for a warpgroup. A wgmma is computed as soon as its four warps
// have issued it: the checks keep everyone from its registers and operands until the wait.
#include <algorithm>
#include <cstring>
#include <string>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/failure.h"
#include "tests/gpusim/ops/fragments.h"
#include "tests/gpusim/ops/swizzle.h"
#include "tests/gpusim/ops/tensor_core.h"

namespace weft::gpusim {
namespace {

// D = A B + D is 64 x n x 16. Every operand is made of cores, which are 8 x 8 matrices.
constexpr size_t kWgmmaM = 64;
constexpr size_t kWgmmaMaxN = 256;
constexpr size_t kWgmmaK = 16;
constexpr size_t kCore = 8;

// Instruction::variant. The operands are A's descriptor, unless A is among the fragments, then B's
// descriptor, and whether to add D.
struct WgmmaForm {
  uint32_t n : 16;
  uint32_t is_bf16 : 1;
  uint32_t accumulates_f16 : 1;
  uint32_t transposes_a : 1;
  uint32_t transposes_b : 1;
  uint32_t negates : 1;
  uint32_t unused : 11;
};

// An operand in shared memory, as its descriptor gives it.
class SharedTile {
 public:
  // It is `transposed` if m or n is contiguous, and not k.
  SharedTile(uint64_t descriptor, bool transposed)
      : start_(BytesAt(descriptor, 0)),
        leading_offset_(BytesAt(descriptor, 16)),
        stride_offset_(BytesAt(descriptor, 32)),
        swizzle_bytes_(descriptor >> 62 == 0 ? 0 : 256 >> (descriptor >> 62)),
        transposed_(transposed) {
    if (descriptor >> 49 & 7) Fail(FaultKind::kUnsupported, "a descriptor has a base offset");
  }

  bool transposed() const { return transposed_; }

  // Of 16 contiguous bytes of the core that is `outer` cores along m or n, and `half` along k.
  uint32_t AddressOf(uint32_t outer, uint32_t half, uint32_t row) const {
    if (swizzle_bytes_ == 0) {
      return start_ + outer * stride_offset_ + half * leading_offset_ + row * kCellBytes;
    }
    const uint32_t along = outer * kCellBytes;
    const uint32_t core = transposed_
                              ? along % swizzle_bytes_ + along / swizzle_bytes_ * leading_offset_ +
                                    half * stride_offset_
                              : outer * stride_offset_ + half * kCellBytes;
    return Swizzled(start_ + core + row * swizzle_bytes_, swizzle_bytes_);
  }

 private:
  static uint32_t BytesAt(uint64_t descriptor, int bit) {
    return (descriptor >> bit & 0x3FFF) << 4;
  }

  uint32_t start_;
  uint32_t leading_offset_;
  uint32_t stride_offset_;
  uint32_t swizzle_bytes_;
  bool transposed_;
};

template <typename T>
void PutCore(const void* core, T* corner, size_t pitch) {
  for (size_t row = 0; row < kCore; ++row) {
    std::memcpy(corner + row * pitch, static_cast<const T*>(core) + row * kCore, kCore * sizeof(T));
  }
}

class Wgmma {
 public:
  Wgmma(const Warpgroup& warps, const Instruction& instruction)
      : warps_(warps),
        instruction_(instruction),
        form_(std::bit_cast<WgmmaForm>(instruction.variant)),
        block_(*warps[0]->block),
        id_(block_.memory().async_proxy().Begin(AsyncProxy::Kind::kWgmma,
                                                (Bit(kWarpgroupWarps) - 1) << warps[0]->index, 0,
                                                instruction.index)) {}

  void Run() {
    const int last = instruction_.operand_count - 1;
    GatherA();
    GatherB(SharedTile(Uniform<uint64_t>(last - 1, ~uint64_t{0}), form_.transposes_b));
    if (Uniform<uint32_t>(last, 1)) {
      ForEachCoreOfD([&](Warp& warp, size_t core, float* corner) { GetD(warp, core, corner); });
    } else {
      std::fill_n(d_, kWgmmaM * form_.n, 0.0f);
    }
    MultiplyAccumulate(block_.launch().chip, form_.is_bf16 ? Half::kBF16 : Half::kF16, kWgmmaM,
                       form_.n, kWgmmaK, a_, b_, d_);
    ForEachCoreOfD([&](Warp& warp, size_t core, float* corner) { SetD(warp, core, corner); });
  }

 private:
  // The bits of an operand that all 128 threads must agree on.
  template <typename T>
  T Uniform(int position, T bits) const {
    const T value = Get<T>(OperandOf(*warps_[0], instruction_, position), 0) & bits;
    T differences = 0;
    for (const Warp* warp : warps_) {
      const Lanes* operand = OperandOf(*warp, instruction_, position);
      for (int lane = 0; lane < kLanes; ++lane) differences |= Get<T>(operand, lane) ^ value;
    }
    if ((differences & bits) == 0) return value;
    Fail(FaultKind::kDivergence, "the threads of warp %d's warpgroup disagree about an operand",
         warps_[0]->index);
  }

  Lanes& Fragment(const Warp& warp, size_t position) const {
    return warp.registers[instruction_.fragments[position]];
  }

  // Its rows run along k, or along m or n if `across_k`.
  Lanes CoreOf(const SharedTile& tile, uint32_t outer, uint32_t half, bool across_k) const {
    Lanes core;
    for (size_t row = 0; row < kCore; ++row) {
      const SharedAddress address = {warps_[0]->rank, tile.AddressOf(outer, half, row)};
      std::memcpy(core.word + 4 * row, block_.memory().UseAsync(id_, address), kCellBytes);
    }
    return tile.transposed() == across_k ? core : Transposed(core);
  }

  void GatherA() {
    const bool in_registers = instruction_.fragments.size() > instruction_.accumulators;
    const SharedTile tile(in_registers ? 0 : Uniform<uint64_t>(0, ~uint64_t{0}),
                          form_.transposes_a);
    for (size_t outer = 0; outer < kWgmmaM / kCore; ++outer) {
      for (size_t half = 0; half < 2; ++half) {
        const size_t position = instruction_.accumulators + 2 * half + outer % 2;
        const Lanes core = in_registers ? Fragment(*warps_[outer / 2], position)
                                        : CoreOf(tile, outer, half, false);
        PutCore(&core, a_ + (outer * kWgmmaK + half) * kCore, kWgmmaK);
      }
    }
    if (!form_.negates) return;
    for (uint16_t& value : a_) value ^= 0x8000;
  }

  void GatherB(const SharedTile& tile) {
    for (size_t outer = 0; outer < form_.n / kCore; ++outer) {
      for (size_t half = 0; half < 2; ++half) {
        const Lanes core = CoreOf(tile, outer, half, true);
        PutCore(&core, b_ + (half * form_.n + outer) * kCore, form_.n);
      }
    }
  }

  // A warp has 16 rows. Its cores go down, and then across.
  template <typename Visit>
  void ForEachCoreOfD(Visit visit) {
    for (size_t warp = 0; warp < kWarpgroupWarps; ++warp) {
      for (size_t core = 0; core < 2 * size_t{form_.n} / kCore; ++core) {
        visit(*warps_[warp], core, d_ + ((2 * warp + core % 2) * form_.n + core / 2) * kCore);
      }
    }
  }

  // A core of f32 takes two registers: its even columns and its odd ones.
  void GetD(const Warp& warp, size_t core, float* corner) const {
    Widened values;
    if (form_.accumulates_f16) {
      Widen(Half::kF16, Fragment(warp, core), values);
    } else {
      const Lanes* even = &Fragment(warp, 2 * core);
      const Lanes* odd = &Fragment(warp, 2 * core + 1);
      for (size_t lane = 0; lane < kLanes; ++lane) {
        values.value[2 * lane] = Get<float>(even, lane);
        values.value[2 * lane + 1] = Get<float>(odd, lane);
      }
    }
    PutCore(&values, corner, form_.n);
  }

  void SetD(const Warp& warp, size_t core, const float* corner) const {
    Widened values;
    for (size_t row = 0; row < kCore; ++row) {
      std::memcpy(values.value + row * kCore, corner + row * form_.n, kCore * sizeof(float));
    }
    if (form_.accumulates_f16) return Narrow(Half::kF16, values, Fragment(warp, core));
    Lanes even;
    Lanes odd;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Set(&even, lane, values.value[2 * lane]);
      Set(&odd, lane, values.value[2 * lane + 1]);
    }
    Fragment(warp, 2 * core) = even;
    Fragment(warp, 2 * core + 1) = odd;
  }

  const Warpgroup& warps_;
  const Instruction& instruction_;
  const WgmmaForm form_;
  Block& block_;
  const AsyncProxy::Id id_;
  // These three are row-major.
  alignas(32) uint16_t a_[kWgmmaM * kWgmmaK];
  alignas(32) uint16_t b_[kWgmmaK * kWgmmaMaxN];
  alignas(32) float d_[kWgmmaM * kWgmmaMaxN];
};

void IssueWgmma(Warp& warp, const Instruction& instruction, Mask lanes) {
  Block& block = *warp.block;
  block.wgmma_registers(warp).Issue(instruction);
  if (Counters* counters = block.counters()) {
    counters->CountWgmma(instruction, std::bit_cast<WgmmaForm>(instruction.variant).n);
  }
  const Warpgroup* warps = block.warpgroups().Meet(warp, instruction, lanes);
  if (warps == nullptr) return;
  Wgmma(*warps, instruction).Run();
  Warpgroups::Resume(*warps);
}

void FenceWgmmas(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  warp.block->wgmma_registers(warp).Fence();
}

void CommitWgmmas(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  warp.block->wgmma_registers(warp).Commit();
  warp.block->memory().async_proxy().Commit(AsyncProxy::Kind::kWgmma, {warp.index});
}

void AwaitWgmmas(Warp& warp, const Instruction& instruction, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  warp.block->wgmma_registers(warp).Await(instruction.variant);
  warp.block->memory().async_proxy().Await(AsyncProxy::Kind::kWgmma, {warp.index},
                                           instruction.variant);
}

void SetMaxRegisters(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.block->warpgroups().SetRegisters(warp, instruction, lanes);
}

bool DecodeWgmma(Decoder& decoder) {
  const Type types[] = {decoder.TakeType(), decoder.TakeType(), decoder.TakeType()};
  WgmmaForm form = {};
  form.accumulates_f16 = types[0].kind == Type::kF16;
  form.is_bf16 = types[1].kind == Type::kBF16;
  if ((types[0] != kF32 && !form.accumulates_f16) || !types[1].is_half() || types[2] != types[1]) {
    return false;
  }
  Instruction& instruction = decoder.instruction();
  const int accumulators = decoder.ListSize();
  form.n = accumulators * (form.accumulates_f16 ? 4 : 2);
  if (form.n % kCore != 0 || form.n > kWgmmaMaxN) return false;
  decoder.Require("m64n" + std::to_string(form.n) + "k16");
  instruction.accumulators = accumulators;
  decoder.HoldFragments(accumulators);
  const bool a_in_registers = decoder.ListSize() > 0;
  a_in_registers ? decoder.HoldFragments(4) : decoder.Read(64);
  decoder.Read(64);
  decoder.Read(1);
  const int64_t sign_of_a = decoder.TakeImmediate();
  form.negates = sign_of_a != decoder.TakeImmediate();
  form.transposes_a = !a_in_registers && decoder.TakeImmediate();
  form.transposes_b = decoder.TakeImmediate();
  instruction.variant = std::bit_cast<uint32_t>(form);
  instruction.run = IssueWgmma;
  return true;
}

}  // namespace

bool DecodeWarpgroup(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (name != "wgmma" && name != "setmaxnreg") return false;
  Instruction& instruction = decoder.instruction();
  instruction.flow = Flow::kWholeWarp;
  decoder.Require("sync");
  decoder.Require("aligned");
  if (name == "setmaxnreg") {
    decoder.Require("u32");
    instruction.variant = decoder.RequireOneOf({"dec", "inc"});
    instruction.offset = decoder.TakeImmediate();
    instruction.run = SetMaxRegisters;
    return true;
  }
  if (decoder.Take("mma_async")) return DecodeWgmma(decoder);
  constexpr Handler kHandlers[] = {FenceWgmmas, CommitWgmmas, AwaitWgmmas};
  instruction.run = kHandlers[decoder.RequireOneOf({"fence", "commit_group", "wait_group"})];
  if (instruction.run == AwaitWgmmas) instruction.variant = decoder.TakeImmediate();
  return true;
}

}  // namespace weft::gpusim
