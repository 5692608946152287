#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/bpe/id_set.h"
#include "runtime/text/marked_text.h"

namespace weft::bpe {

// A token that is cut out of the text whole, before the rest is split and merged.
struct AddedToken {
  bool operator==(const AddedToken&) const = default;

  std::string content;
  bool single_word = false;  // Not next to a letter or a digit.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
  bool normalized = false;   // Is looked for in the normalized text.
  bool special = false;
};

class AddedTokenFinder {
 public:
  // An added token, or the text between two.
  struct Segment {
    std::string_view text;
    std::optional<int32_t> id;
  };

  void Add(std::string_view pattern, const AddedToken& token, int32_t id);

  // The leftmost match wins, and then the longest. A `guarded` token matches only trusted text.
  // The text must be valid UTF-8.
  std::vector<Segment> Split(const MarkedText& marked, const IdSet& guarded) const;

 private:
  struct Entry {
    AddedToken token;
    int32_t id;
    size_t size;
    size_t padding;  // What a normalizer put before the token, such as the mark for a space.
  };
  struct Node {
    std::map<char, uint32_t> children;
    std::optional<uint32_t> entry;
  };

  const Entry* LongestMatchAt(const MarkedText& text, size_t at, const IdSet& guarded) const;

  std::vector<Entry> entries_;
  std::vector<Node> trie_{1};
  std::array<bool, 256> opens_a_token_{};
};

}  // namespace weft::bpe
