// Settings that families read in the same way, under whatever name.
#pragma once

#include <initializer_list>
#include <string_view>

#include "kernels/backend.h"
#include "runtime/base/json.h"

namespace weft::families {

// Far beyond any model, and low enough that no product of sizes overflows.
inline constexpr int kMostLayers = 1 << 10;
inline constexpr int kMostHeads = 1 << 10;
inline constexpr int kLargestHead = 1 << 10;
inline constexpr int kWidest = 1 << 18;
inline constexpr int kLargestVocabulary = 1 << 22;
// A float holds every position up to here exactly.
inline constexpr int kLongestContext = 1 << 24;

// For a setting that has two names or two places.
inline JsonField FirstSet(const JsonField& first, const JsonField& second) {
  return first.is_set() || !second.is_set() ? first : second;
}

// From 1 to `most`. It is required if `usual` is 0.
int ReadSize(const JsonField& size, int most, int usual);

// The same, for a size that must be a multiple of another.
int ReadMultiple(const JsonField& size, int of, int most, int usual);

// Refuses a text that is set and is none of `words`.
void RequireWord(const JsonField& text, std::initializer_list<std::string_view> words);

// A multiplier or a divisor, from a millionth to a million.
float ReadFactor(const JsonField& factor, float usual);

// Null, like a `usual` of 0, means that nothing is capped, and gives 0.
float ReadSoftcap(const JsonField& cap, float usual);

// The hidden size, shared among the `count` heads that `heads` stands for.
int ShareAmongHeads(const JsonField& heads, int count, int hidden_size);

// `usual`, with whichever of the two settings are given.
AttentionShape ReadKvHeads(const JsonField& kv_heads, const JsonField& head_size,
                           AttentionShape usual);

Activation ReadActivation(const JsonField& name, Activation if_absent);

struct ExpertCounts {
  int all = 0;
  int chosen = 0;  // For each token.
};

ExpertCounts ReadExpertCounts(const JsonField& all, const JsonField& chosen, ExpertCounts usual);

}  // namespace weft::families
