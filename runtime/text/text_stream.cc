#include "runtime/text/text_stream.h"

#include <algorithm>
#include <utility>

namespace weft {

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                       const StopStrings& stop_strings)
    : tokenizer_(&tokenizer), in_printed_(stop_strings), in_spelled_(stop_strings) {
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
  if (stopped_) return {"", true};
  std::string_view bytes = tokenizer_->TokenBytes(token);
  if (tokenizer_->IsSpecial(token)) {
    // A normalizer may have put a space before it.
    if (bytes.starts_with(' ')) bytes.remove_prefix(1);
    held_tokens_.push_back({held_.size(), token});
    Scan(bytes, /*is_special=*/true, may_stop);
  } else {
    if (!bytes.empty() && std::exchange(strip_space_, false) && bytes[0] == ' ') {
      bytes.remove_prefix(1);
    }
    std::string text;
    assembler_.Append(bytes, text);
    Scan(text, /*is_special=*/false, may_stop);
  }
  return Release();
}

TextStream::Piece TextStream::Finish() {
  if (stopped_) return {"", true};
  std::string text;
  assembler_.Finish(text);
  Scan(text, /*is_special=*/false, /*may_stop=*/true);
  stopped_ = true;
  return Release();
}

void TextStream::Scan(std::string_view bytes, bool is_special, bool may_stop) {
  for (size_t index = 0; index < bytes.size() && !stopped_; ++index) {
    is_printed_.push_back(!is_special);
    if (special_distance_) ++*special_distance_;
    if (is_special && index + 1 == bytes.size()) special_distance_ = bytes.size();
    if (!is_special) held_ += bytes[index];

    const std::string_view printed = is_special ? "" : in_printed_.Advance(bytes[index]);
    std::string_view spelled = in_spelled_.Advance(bytes[index]);
    // Or else the stop string "end" would find the token <|endoftext|>.
    if (!special_distance_ || spelled.size() < *special_distance_) spelled = {};
    if (may_stop && (!printed.empty() || !spelled.empty())) {
      stopped_ = true;
      stop_string_ = spelled.empty() ? printed : spelled;
      held_.resize(held_.size() - std::max(printed.size(), PrintedAmongLast(spelled.size())));
    }
  }
}

TextStream::Piece TextStream::Release() {
  size_t safe = held_.size();
  if (!stopped_) {
    is_printed_.erase(is_printed_.begin(), is_printed_.end() - in_spelled_.undecided());
    safe -= std::max(in_printed_.undecided(), PrintedAmongLast(is_printed_.size()));
  }
  Piece piece{held_.substr(0, safe), stopped_};
  held_.erase(0, safe);
  for (const auto [offset, id] : std::exchange(held_tokens_, {})) {
    if (offset <= safe) {
      piece.special_tokens.push_back({offset, id});
    } else {
      held_tokens_.push_back({offset - safe, id});
    }
  }
  return piece;
}

size_t TextStream::PrintedAmongLast(size_t spelled_bytes) const {
  return std::count(is_printed_.end() - spelled_bytes, is_printed_.end(), true);
}

}  // namespace weft
