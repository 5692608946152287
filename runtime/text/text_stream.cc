#include "runtime/text/text_stream.h"

#include <utility>

namespace weft {

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                       std::span<const std::string> stop_strings)
    : tokenizer_(&tokenizer), stop_strings_(stop_strings) {
  // The prompt may end up to three bytes into a character.
  std::string tail;
  for (auto id = prompt.rbegin(); id != prompt.rend() && tail.size() < 3; ++id) {
    if (!tokenizer.IsSpecial(*id)) tail.insert(0, tokenizer.TokenBytes(*id));
  }
  strip_space_ = tail.empty() && tokenizer.strips_leading_space();
  std::string prompt_text;
  assembler_.Append(tail, prompt_text);
}

TextStream::Piece TextStream::Push(int32_t token, bool may_stop) {
  if (stopped_ || tokenizer_->IsSpecial(token)) return {"", stopped_};
  std::string_view bytes = tokenizer_->TokenBytes(token);
  if (!bytes.empty() && std::exchange(strip_space_, false) && bytes[0] == ' ') {
    bytes.remove_prefix(1);
  }
  std::string text;
  assembler_.Append(bytes, text);
  text = Release(text, may_stop);
  return {std::move(text), stopped_};
}

std::string TextStream::Finish() {
  if (stopped_) return "";
  std::string text;
  assembler_.Finish(text);
  text = Release(text, /*may_stop=*/true);
  stopped_ = true;
  return text + std::exchange(held_, {});
}

std::string TextStream::Release(std::string_view text, bool may_stop) {
  for (const char byte : text) {
    held_ += byte;
    if (const size_t match = stop_strings_.Advance(byte); match > 0 && may_stop) {
      stopped_ = true;
      held_.resize(held_.size() - match);
      return std::exchange(held_, {});
    }
  }
  std::string safe = held_.substr(0, held_.size() - stop_strings_.undecided());
  held_.erase(0, safe.size());
  return safe;
}

}  // namespace weft
