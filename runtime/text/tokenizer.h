#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/marked_text.h"

namespace weft {

// Gives the ids that AutoTokenizer of transformers 5 gives for the same folder. Immutable, so any
// number of threads may share one.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else tokenizer.model, or else vocab.json with merges.txt, or else
  // tekken.json, together with the configuration beside them. `path` may be a GGUF file instead.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& path);

  struct Parts;
  explicit Tokenizer(std::unique_ptr<const Parts> parts);
  ~Tokenizer();

  // `add_special_tokens` puts BOS and the like around the text; those written in it are always
  // recognized. Invalid UTF-8 is INVALID_ARGUMENT.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, bool add_special_tokens) const;

  // For a rendered chat. A special token counts only where all its bytes are trusted, and is plain
  // text elsewhere. The same goes for any added token among `markers`. Nothing is put around it,
  // but for a GGUF file's BOS if the text lacks it.
  absl::StatusOr<std::vector<int32_t>> EncodeMarked(const MarkedText& text,
                                                    std::span<const std::string> markers) const;

  // Valid UTF-8: bytes that form no character become U+FFFD.
  std::string Decode(std::span<const int32_t> ids, bool skip_special_tokens) const;

  // What the token stands for in the middle of a text, which may be part of a character. Empty for
  // an id outside [0, size()): a model's vocabulary may be padded past the tokenizer's.
  std::string_view TokenBytes(int32_t id) const;

  bool IsSpecial(int32_t id) const;

  // Whether a space that opens a decoded text is dropped, as one that encoding put there.
  bool strips_leading_space() const;

  // One more than the highest id.
  int size() const;

  // The id of the configuration's `eos_token`.
  std::optional<int32_t> eos_id() const;

  // Of the files that it was made from, as they were when they were read.
  uint64_t digest() const;

 private:
  std::unique_ptr<const Parts> parts_;
};

}  // namespace weft
