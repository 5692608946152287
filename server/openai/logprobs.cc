#include "server/openai/logprobs.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/utf8.h"

namespace weft::openai {
namespace {

size_t CharactersIn(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, IsContinuationByte);
}

// JSON has no infinity, and this is what OpenAI sends for it.
Json LogprobValue(const Logprob& token) {
  return std::isfinite(token.logprob) ? token.logprob : -9999.0;
}

std::span<const Logprob> Likeliest(const Logprob& token, int count) {
  return std::span(token.top).first(std::min<size_t>(count, token.top.size()));
}

Json ChatToken(const Logprob& token) {
  const std::vector<unsigned char> bytes(token.bytes.begin(), token.bytes.end());
  return Json::Object()
      .Add("token", TokenText(token.bytes))
      .Add("logprob", LogprobValue(token))
      .Add("bytes", Json::ListOf(bytes));
}

// The likeliest tokens, and the chosen one if it is not among them. They are keyed by their text,
// which two may share. Then the chosen one keeps it, or else the likelier, and the other is spelled
// by its id, as vLLM spells ids.
Json Alternatives(const Logprob& chosen, int count) {
  Json top = Json::Object();
  std::set<std::string> taken = {TokenText(chosen.bytes)};
  bool has_chosen = false;
  for (const Logprob& token : Likeliest(chosen, count)) {
    const std::string text = TokenText(token.bytes);
    const bool is_chosen = token.token_id == chosen.token_id;
    const bool keeps_text = is_chosen || taken.insert(text).second;
    top.Add(keeps_text ? text : absl::StrCat("token_id:", token.token_id), LogprobValue(token));
    has_chosen |= is_chosen;
  }
  if (!has_chosen) top.Add(TokenText(chosen.bytes), LogprobValue(chosen));
  return top;
}

}  // namespace

std::string TokenText(const std::string& bytes) {
  if (!FindInvalidUtf8(bytes)) return bytes;
  std::string text = "bytes:";
  for (const unsigned char byte : bytes)
    absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
  return text;
}

Json TokenLogprobs(std::span<const Logprob> tokens, int alternatives) {
  Json list = Json::List();
  for (const Logprob& token : tokens) {
    Json top = Json::List();
    for (const Logprob& other : Likeliest(token, alternatives)) top.Add(ChatToken(other));
    list.Add(ChatToken(token).Add("top_logprobs", top));
  }
  return list;
}

Json ChatLogprobs(std::span<const Logprob> tokens, int alternatives) {
  return Json::Object().Add("content", TokenLogprobs(tokens, alternatives)).Add("refusal", Json());
}

Json PromptLogprobs(std::span<const Logprob> scored, int alternatives) {
  Json list = Json::List().Add(Json());
  for (const Logprob& actual : scored) {
    Json entry = Json::Object();
    const auto add = [&entry](const Logprob& token) {
      entry.Add(std::to_string(token.token_id), Json::Object()
                                                    .Add("logprob", LogprobValue(token))
                                                    .Add("rank", token.rank)
                                                    .Add("decoded_token", token.bytes));
    };
    add(actual);
    for (const Logprob& other : Likeliest(actual, alternatives)) {
      if (other.token_id != actual.token_id) add(other);
    }
    list.Add(entry);
  }
  return list;
}

// Offsets count back from the text's end, since a BOS and a space before it may be in the tokens
// alone.
void CompletionLogprobs::AddPrompt(std::string_view text, const std::string& first_token,
                                   std::span<const Logprob> scored) {
  offset_ = CharactersIn(text);
  auto offset = static_cast<int64_t>(offset_);
  for (const Logprob& token : scored) offset -= CharactersIn(token.bytes);
  tokens_.Add(first_token);
  logprobs_.Add(Json());
  top_.Add(Json());
  offsets_.Add(0);
  for (const Logprob& token : scored) {
    Add(token, std::max<int64_t>(offset, 0));
    offset += CharactersIn(token.bytes);
  }
}

void CompletionLogprobs::AddReply(std::span<const Logprob> tokens) {
  for (const Logprob& token : tokens) {
    Add(token, offset_);
    offset_ += CharactersIn(token.bytes);
  }
}

void CompletionLogprobs::Add(const Logprob& token, size_t offset) {
  tokens_.Add(TokenText(token.bytes));
  logprobs_.Add(LogprobValue(token));
  top_.Add(Alternatives(token, alternatives_));
  offsets_.Add(offset);
}

Json CompletionLogprobs::ToJson() const {
  return Json::Object()
      .Add("tokens", tokens_)
      .Add("token_logprobs", logprobs_)
      .Add("top_logprobs", top_)
      .Add("text_offset", offsets_);
}

}  // namespace weft::openai
