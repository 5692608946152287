// How a panel packs codes of 4 to 8 bits into vectors of bytes. The kernels take them out as whole
// vectors with a code in each byte, two for each step: those of the first half of the columns, and
// those of the second.
//
// With 5 or 6 bits, most codes lie whole in the low bits of a byte, where one mask finds them. The
// others are spread over the bits that those leave free.
#pragma once

namespace weft::cpu {

// Some bits of each code of one vector.
struct CodePart {
  int vector = 0;  // The packed vector that holds them,
  int at = 0;      // and where they are in its bytes.
  int bits = 0;    // 0 if there is no such part.
  int to = 0;      // Where they are in the code.
};

inline constexpr int kMostCodeParts = 3;

// Of vector number `index` of a block's codes.
static constexpr CodePart PartOfCodes(int bits, int index, int part) {
  if (bits == 8) return part == 0 ? CodePart{index, 0, 8} : CodePart{};
  if (bits == 4) return part == 0 ? CodePart{index / 2, index % 2 * 4, 4} : CodePart{};
  // A cycle of so many vectors of codes fills a whole number of packed ones.
  const int cycle = bits == 5 ? 8 : 4;
  const int packed = cycle * bits / 8;
  const int first = index / cycle * packed;
  const int place = index % cycle;
  if (place < packed) return part == 0 ? CodePart{first + place, 0, bits} : CodePart{};
  if (bits == 6) return {first + part, 6, 2, 2 * part};
  if (part == 0) return {first + place - packed, 5, 3};
  if (place == 7) return {first + 2 + part, 7, 1, 2 + part};
  return part == 1 ? CodePart{first + place - 2, 5, 2, 3} : CodePart{};
}

}  // namespace weft::cpu
