#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/text/bpe/id_set.h"

namespace weft::bpe {

// Tokens are valid UTF-8, and ids lie in [0, kMaxTokens).
using Vocabulary = absl::flat_hash_map<std::string, int32_t>;
inline constexpr int32_t kMaxTokens = 1 << 22;

// The first is tried first.
using Merges = std::vector<std::pair<std::string, std::string>>;

// For a file that ranks tokens and stores no merges: each way to cut `token` into two parts is one.
void AddMergesOf(const std::string& token, absl::FunctionRef<bool(const std::string&)> is_part,
                 Merges& merges);

struct ModelSpec {
  Vocabulary vocabulary;
  Merges merges;
  // A character that is no token becomes the tokens of its bytes, or else the unknown token, or
  // else nothing.
  bool byte_fallback = false;
  std::optional<std::string> unknown_token;
  bool fuse_unknown = false;
  bool ignore_merges = false;  // A word that is a token is taken whole.
};

// Byte-pair encoding of single words, in O(n log n).
class Model {
 public:
  // Memory that one thread uses again from word to word.
  class Scratch {
    friend class Model;

    struct Symbol {
      int32_t id;  // Negative once merged into the one before.
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // A heap of rank << 32 | index of the pair's left symbol.
  };

  static absl::StatusOr<Model> Create(const ModelSpec& spec);

  // Appends to `ids`. `word` must be valid UTF-8. No characters are joined into a `barred` token.
  void Encode(std::string_view word, const IdSet& barred, Scratch& scratch,
              std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    uint32_t rank;
    int32_t id;
  };

  void AppendCharacters(std::string_view word, std::vector<int32_t>& ids) const;
  const Merge* FindMerge(const Scratch& scratch, int32_t left) const;

  absl::flat_hash_map<char32_t, int32_t> characters_;
  absl::flat_hash_map<uint64_t, Merge> merges_;  // By the ids of the pair.
  Vocabulary whole_words_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  std::optional<int32_t> unknown_id_;
  bool fuse_unknown_ = false;
};

}  // namespace weft::bpe
