// Exact sums of products of unsigned codes and int8 inputs, which every quantized layer is made of.
//
// Without a dot-product instruction, products are first summed in 16 bits, two to an instruction.
// Those sums may wrap around. One starts from -centre * (the sum of its inputs), so it ends as the
// sum over the codes less their centre, and only that must fit:
//
//   codes          centred within   products in a sum   at most
//   4 or 5 bits    16               16                  16 * 16 * 127 = 32,512
//   6 bits         32               8                   32 * 8 * 127 = 32,512
//   8 bits         128              4                   128 * 255 = 32,640
//
// For 8 bits, a block's scale keeps the four inputs' magnitudes within 255 together. It also keeps
// the sum of each pair within 128, since an instruction's two products must not saturate. That
// costs a third of a bit where there is no outlier, and nothing where there is.
#pragma once

#include "kernels/cpu/code_parts.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

inline constexpr int kStepInputs = 4;
inline constexpr int kBlockSteps = kBlockInputs / kStepInputs;
inline constexpr uint32_t kEachByte = 0x01010101;

// A step's inputs, in every lane.
WEFT_INLINE Words StepInputs(const InputBlock& block, int64_t step) {
  return Words{} + Load<uint32_t>(block.values + kStepInputs * step);
}

// Calls body(std::integral_constant<int, i>) for each i in [kFirst, kEnd).
template <int kFirst, int kEnd, typename Body>
WEFT_INLINE void ForEachConstant(Body body) {
  if constexpr (kFirst < kEnd) {
    body(std::integral_constant<int, kFirst>());
    ForEachConstant<kFirst + 1, kEnd>(body);
  }
}

// Vector number kIndex of a block's codes, from its parts kPart and up.
template <int kBits, int kIndex, int kPart = 0>
WEFT_INLINE Words LoadCodes(const std::byte* block) {
  constexpr CodePart kOwn = PartOfCodes(kBits, kIndex, kPart);
  constexpr uint32_t kMask = ((1u << kOwn.bits) - 1) << kOwn.to;
  const Words codes =
      Load<Words>(block + kOwn.vector * sizeof(Words)) >> (kOwn.at - kOwn.to) & kMask * kEachByte;
  if constexpr (kPart + 1 < kMostCodeParts && PartOfCodes(kBits, kIndex, kPart + 1).bits > 0) {
    return codes | LoadCodes<kBits, kIndex, kPart + 1>(block);
  }
  return codes;
}

// A `Codes` has kCentre, and Read<kIndex>(block), which gives a vector of them.
template <int kCodeBits, int kCodeCentre>
struct PlainCodes {
  static constexpr int kBits = kCodeBits;
  static constexpr int kCentre = kCodeCentre;

  template <typename Isa, int kIndex>
  WEFT_INLINE Words Read(const std::byte* block) {
    return LoadCodes<kBits, kIndex>(block);
  }
};

// Writes out `steps` steps of codes as bytes, and gives their end.
template <typename Isa, typename Codes, int kSteps>
WEFT_INLINE std::byte* UnpackCodes(const std::byte* __restrict block, std::byte* __restrict to) {
  ForEachConstant<0, 2 * kSteps>([&](auto index) WEFT_INLINE_LAMBDA {
    const Words codes = Codes::template Read<Isa, index()>(block);
    std::memcpy(to + index() * sizeof codes, &codes, sizeof codes);
  });
  return to + 2 * sizeof(Words) * kSteps;
}

// Adds a whole block of 8-bit codes, two steps at a time, which is all that 16 bits hold.
template <typename Isa, typename Codes, int kRows, int kPanels>
WEFT_INLINE void AddStepPairs(const std::byte* block, size_t apart, const InputBlock* inputs,
                              Ints (&sums)[kPanels * kRows][2]) {
  ForEachConstant<0, kBlockSteps / 2>([&](auto pair) WEFT_INLINE_LAMBDA {
    constexpr int kStep = 2 * pair();
    WEFT_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      Words codes[2][2];
      ForEachConstant<0, 4>([&](auto i) WEFT_INLINE_LAMBDA {
        codes[i() / 2][i() % 2] = Codes::template Read<Isa, 2 * kStep + i()>(block + p * apart);
      });
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const auto start = typename Isa::ShortDots(Words{} + inputs[r].starts[pair()]);
        typename Isa::ShortDots dots[2] = {start, start};
        ForEachInTile<2>([&](int step, int half) WEFT_INLINE_LAMBDA {
          dots[half] =
              Isa::AddDots(codes[step][half], StepInputs(inputs[r], kStep + step), dots[half]);
        });
        Ints(&own)[2] = sums[p * kRows + r];
        own[0] = Isa::AddWidened(dots[0], own[0]);
        own[1] = Isa::AddWidened(dots[1], own[1]);
      }
    }
  });
}

// Sums run number kRun, of kSteps steps, of one block of kPanels panels that lie `apart` bytes from
// each other. The result is exact[panel * kRows + row].
template <typename Isa, typename Codes, int kRows, int kPanels, int kSteps = kBlockSteps,
          int kRun = 0>
WEFT_INLINE void SumRun(const std::byte* block, size_t apart, const InputBlock* inputs,
                        Floats (&exact)[kPanels * kRows][2]) {
  constexpr bool kAreBytes = Codes::kCentre == kByteCentre;
  constexpr bool kAreSigned = kAreBytes && Isa::kByteCodes == ByteCodes::kSigned;
  if constexpr (kAreBytes && Isa::kByteCodes == ByteCodes::kUnsignedIn16Bits) {
    Ints sums[kPanels * kRows][2] = {};
    AddStepPairs<Isa, Codes, kRows, kPanels>(block, apart, inputs, sums);
    ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
      exact[i][half] = __builtin_convertvector(sums[i][half], Floats);
    });
  } else {
    using Dots = typename Isa::ShortDots;
    Dots dots[kPanels * kRows][2] = {};
    if constexpr (Codes::kCentre != 0 && !kAreSigned) {
      ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
        dots[i][half] = Dots(Words{} + inputs[i % kRows].starts[kRun]);
      });
    }
    ForEachConstant<kRun * kSteps, (kRun + 1) * kSteps>([&](auto step) WEFT_INLINE_LAMBDA {
      constexpr uint32_t kFlip = kAreSigned ? kByteCentre * kEachByte : 0;
      WEFT_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        const Words low = Codes::template Read<Isa, 2 * step()>(block + p * apart) ^ kFlip;
        const Words high = Codes::template Read<Isa, 2 * step() + 1>(block + p * apart) ^ kFlip;
        WEFT_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Words four = StepInputs(inputs[r], step());
          Dots(&pair)[2] = dots[p * kRows + r];
          pair[0] = Isa::AddDots(low, four, pair[0]);
          pair[1] = Isa::AddDots(high, four, pair[1]);
        }
      }
    });
    ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
      exact[i][half] = __builtin_convertvector(Isa::Widen(dots[i][half]), Floats);
    });
  }
}

}  // namespace weft::cpu
