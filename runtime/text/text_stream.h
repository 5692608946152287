#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/base/utf8.h"
#include "runtime/text/stop_strings.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Turns the tokens of one choice into text as they are generated, and cuts it before the first stop
// string. Every piece is valid UTF-8, and holds no part of the stop string that ends the text.
// Special tokens give no text. Not thread-safe; cheap to copy, for the other choices of a request.
class TextStream {
 public:
  struct Piece {
    std::string text;      // May be empty, while later tokens decide what the last ones mean.
    bool stopped = false;  // A stop string has ended the text. Nothing more will come.
  };

  // `tokenizer` must outlive the stream. The text continues that of `prompt`, in which stop strings
  // are not looked for. They must be valid UTF-8 (see FindInvalidUtf8); empty ones are ignored.
  TextStream(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
             std::span<const std::string> stop_strings);

  // Unless `may_stop`, a stop string that ends within this token is ordinary text.
  Piece Push(int32_t token, bool may_stop);

  // Gives what was held back, once no more tokens will come.
  std::string Finish();

 private:
  // Adds `text` to what is held, and gives out all that cannot be part of a stop string.
  std::string Release(std::string_view text, bool may_stop);

  const Tokenizer* tokenizer_;
  Utf8Assembler assembler_;
  StopStrings stop_strings_;
  std::string held_;
  bool strip_space_ = false;
  bool stopped_ = false;
};

}  // namespace weft
