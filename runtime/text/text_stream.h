#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/utf8.h"
#include "runtime/text/stop_strings.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Turns the tokens of one choice into text as they are generated, and cuts it before the first stop
// string. Every piece is valid UTF-8, and holds no part of the stop string that ends the text.
// Special tokens give no text, but a stop string that holds the whole of one still finds it. Not
// thread-safe; cheap to copy, for the other choices of a request.
class TextStream {
 public:
  struct SpecialToken {
    size_t offset = 0;  // Where it stands in the text.
    int32_t id = 0;
  };

  struct Piece {
    std::string text;      // May be empty, while later tokens decide what the last ones mean.
    bool stopped = false;  // A stop string has ended the text. Nothing more will come.
    std::vector<SpecialToken> special_tokens;
  };

  // `tokenizer` must outlive the stream. The text continues that of `prompt`, in which stop strings
  // are not looked for. An empty prompt starts a text of its own, as a chat's reply does.
  TextStream(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
             const StopStrings& stop_strings);

  // Unless `may_stop`, a stop string that ends within this token is ordinary text.
  Piece Push(int32_t token, bool may_stop);

  // Gives what was held back, once no more tokens will come.
  Piece Finish();

  // The one that has ended the text, or an empty one.
  std::string_view stop_string() const { return stop_string_; }

 private:
  // Looks for stop strings in the next bytes, and adds them to what is held unless they are those
  // of a special token. A match cuts what is held, and ends the text.
  void Scan(std::string_view bytes, bool is_special, bool may_stop);
  // Gives out all that cannot be part of a stop string.
  Piece Release();
  size_t PrintedAmongLast(size_t spelled_bytes) const;

  const Tokenizer* tokenizer_;
  Utf8Assembler assembler_;
  StopStrings in_printed_;        // Sees the text as the client does.
  StopStrings in_spelled_;        // Sees it with special tokens spelled out.
  std::vector<bool> is_printed_;  // For the latest bytes of the spelled text.
  // How far back in the spelled text the last whole special token starts.
  std::optional<size_t> special_distance_;
  std::string held_;
  std::vector<SpecialToken> held_tokens_;
  std::string_view stop_string_;
  bool strip_space_ = false;
  bool stopped_ = false;
};

}  // namespace weft
