#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// Looks for several strings in a stream of bytes, each with a Knuth-Morris-Pratt automaton. Copies
// share their tables.
class StopStrings {
 public:
  // They must be valid UTF-8 (see FindInvalidUtf8). Empty ones are ignored.
  explicit StopStrings(std::span<const std::string> strings);

  // Takes the next byte. Gives the longest string that ends with it, or an empty one.
  std::string_view Advance(char byte);

  // How many of the latest bytes may yet turn out to be part of a match.
  size_t undecided() const;

 private:
  struct Pattern {
    uint32_t Extend(uint32_t matched, char byte) const;

    std::string text;
    std::vector<uint32_t> borders;  // [n]: the longest proper prefix of text[0, n) that ends it.
  };

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  std::vector<uint32_t> matched_;
};

}  // namespace weft
