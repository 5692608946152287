// The two kernels that only move values: a layer's input order, and a table's rows.
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/block_reader.cuh"
#include "kernels/cuda/matmul/gather.cuh"
#include "kernels/cuda/matmul/kernels.h"

namespace weft::cuda {
namespace {

__global__ void __launch_bounds__(kGatherThreads) GatherInputs(const GatherParams params) {
  LetNextKernelStart();
  const int pair = blockIdx.y * kGatherThreads + threadIdx.x;
  const bool inside = 2 * pair < params.out.columns;
  const int2 order = inside ? reinterpret_cast<const int2*>(params.order)[pair] : int2{};
  AwaitEarlierKernels();
  if (!inside) return;
  const auto* in = static_cast<const uint16_t*>(params.in.data) + blockIdx.x * params.in.stride;
  auto* out = static_cast<uint16_t*>(params.out.data) + blockIdx.x * params.out.stride;
  reinterpret_cast<uint32_t*>(out)[pair] = GatherPair(in, order);
}

__device__ float BlockWeight(const PackedMatrix& table, size_t strip, int column, int row) {
  const Coding coding = table.coding;
  const int unit = row / kUnitRows;
  const int place = PlaceOfRow(row % kUnitRows);
  const uint32_t* pair = table.WordsAt(strip, unit / 2 * 2, coding);
  const uint32_t* codes = pair + unit % 2 * UnitWords(table.bits());
  uint32_t code = codes[WordInUnit(4, column, place / 8)] >> ShiftInWord(4, place) & 15;
  if (table.bits() > 4) {
    const auto [word, shift] = PlaceOfHighBits(coding, column, place);
    code |= (codes[UnitWords(4) + word] >> shift << 4) & ((1u << table.bits()) - 1);
  }
  const uint32_t* header = pair + HeaderAt(coding) + WordInGroup(column) * HeaderWords(coding);
  const auto [first, second] =
      ReadHeader(coding, table.has_factors, header[0], header[HeaderWords(coding) - 1], unit % 2);
  if (coding == Coding::kLevels) return first * (static_cast<int>(LookUpLevels(code) & 0xFF) - 128);
  const auto level = static_cast<float>(static_cast<int>(code) - table.zero);
  if (coding == Coding::kBlock6) return (row % kUnitRows < 16 ? first : second) * level;
  return fmaf(first, level, second);
}

__global__ void __launch_bounds__(kEmbedThreads) EmbedTokens(const EmbedParams params) {
  LetNextKernelStart();
  int token = params.tokens[blockIdx.x];
  AwaitEarlierKernels();
  const int row = blockIdx.y * kEmbedThreads + threadIdx.x;
  if (row >= params.out.columns) return;
  if (token < 0) token = params.last_sampled[LastSampledBy(token)];

  const PackedMatrix& table = params.table;
  const auto to_float = [&](uint32_t half) {
    return params.dtype == DType::kF16 ? F16::ToFloat(half) : BF16::ToFloat(half);
  };
  const int bits = table.bits();
  const size_t strip = token / kStripColumns;
  const int column = token % kStripColumns;
  float& out = static_cast<float*>(params.out.data)[blockIdx.x * params.out.stride + row];
  if (IsInBlocks(table.coding)) {
    out = BlockWeight(table, strip, column, row) * params.gain;
    return;
  }
  const int unit = row / kUnitRows;
  const int place = PlaceOfRow(row % kUnitRows);
  const uint32_t word = table.words[(strip * table.units + unit) * UnitWords(bits) +
                                    WordInUnit(bits, column, place * bits / 32)];
  const uint32_t code = word >> ShiftInWord(bits, place) & ((1u << bits) - 1);
  if (bits == kDenseBits) {
    out = to_float(code) * params.gain;
    return;
  }
  const uint32_t group =
      table.scales[(strip * table.groups + unit / table.group_units) * kStripColumns +
                   WordInGroup(column)];
  if (table.coding == Coding::kFp4) {
    const uint32_t scale = (group >> unit % kFp4GroupScales * 8 & 0xFF) << kFp4ScaleShift;
    out = F16::ToFloat(WidenedMinifloats<F16, 4>(code, 0)) * F16::ToFloat(scale) *
          table.column_factors[token] * params.gain;
    return;
  }
  out = fmaf(code, CodeStep(params.dtype), to_float(group >> 16)) * to_float(group) * table.factor *
        params.gain;
}

}  // namespace

Kernel<GatherParams> GatherKernel() { return {"input gather", GatherInputs}; }
Kernel<EmbedParams> EmbedKernel() { return {"embedding", EmbedTokens}; }

}  // namespace weft::cuda
