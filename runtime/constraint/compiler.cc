// The only file that sees XGrammar.
#include "runtime/constraint/compiler.h"

#include <xgrammar/checkpoint.h>
#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/constraint/checkpoint.h"
#include "runtime/constraint/grammar_cache.h"
#include "runtime/constraint/pattern_key.h"
#include "runtime/constraint/structural_tag.h"

namespace weft {
namespace {

// XGrammar keeps the masks of recent rules in a third of this, and has no use for the rest.
constexpr int64_t kCacheBytes = 256 << 20;
// It keeps no whole grammars, since they grow as they are used.
constexpr size_t kKeptGrammars = 128;
constexpr size_t kKeptGrammarBytes = 128 << 20;
// Few tokens of a key or a name are longer, and a forced text is only a guess.
constexpr size_t kLongestGuessedToken = 24;

xgrammar::TokenizerInfo Describe(const Tokenizer& tokenizer, int vocabulary) {
  std::vector<std::string> spellings;
  spellings.reserve(vocabulary);
  for (int id = 0; id < vocabulary; ++id) spellings.emplace_back(tokenizer.TokenBytes(id));
  return {spellings, xgrammar::VocabType::RAW, vocabulary, std::vector<int32_t>()};
}

// XGrammar's messages begin with the time, a place in its source, and perhaps a condition there.
std::string Cause(const std::exception& error) {
  std::string_view message = error.what();
  if (const size_t source = message.rfind(".cc:"); source != std::string_view::npos) {
    message.remove_prefix(std::min(message.find(' ', source), message.size()));
  }
  constexpr std::string_view kAfterCondition = ") is false: ";
  if (const size_t end = message.find(kAfterCondition); end != std::string_view::npos) {
    message.remove_prefix(end + kAfterCondition.size());
  }
  return Printable(std::string(absl::StripAsciiWhitespace(std::string(message))));
}

// Why a matcher has thrown.
absl::Status MatchingFailure(const std::exception& error) {
  // The check that scripts/xgrammar adds to the parser.
  if (std::string_view(error.what()).find("< 1 << 23") != std::string_view::npos) {
    return InvalidField("constraint",
                        "is too ambiguous for a reply this long: following it takes over "
                        "8,388,608 parser states");
  }
  return absl::InternalError("the constraint could not be followed: " + Cause(error));
}

struct Tables {
  Tables(const Tokenizer& tokenizer, int vocabulary)
      : info(Describe(tokenizer, vocabulary)),
        // A state's mask is worked out when it is first reached. Working out all of them at once
        // takes some real schemas minutes.
        compiler(info, /*max_threads=*/1, /*cache_enabled=*/true, kCacheBytes,
                 /*enable_dynamic_compilation=*/true) {
    for (int id = 0; id < vocabulary; ++id) {
      if (tokenizer.IsSpecial(id) || spelling(id).empty()) {
        special.push_back(id);
      } else {
        // A byte's fallback token comes before the ordinary one.
        by_spelling[spelling(id)] = id;
      }
    }
  }

  const std::string& spelling(int32_t id) const { return info.GetDecodedVocab()[id]; }

  xgrammar::TokenizerInfo info;
  xgrammar::GrammarCompiler compiler;
  std::vector<int32_t> special;
  absl::flat_hash_map<std::string_view, int32_t> by_spelling;
};

struct Grammar {
  size_t bytes() const { return compiled.MemorySizeBytes() + banned.size() * sizeof(int32_t); }

  std::shared_ptr<const Tables> tables;
  xgrammar::CompiledGrammar compiled;
  std::vector<int32_t> stop_tokens;
  std::vector<int32_t> banned;  // Special tokens, which would be read as their spelling. Sorted.
  std::vector<int32_t> ordinary_stops;  // The stop tokens that the pattern does not name.
};

class GrammarMatcher final : public Matcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {
    Guard([this] {
      matcher_ =
          std::make_unique<xgrammar::GrammarMatcher>(grammar_->compiled, grammar_->stop_tokens);
      return true;
    });
  }

  void FillMask(std::span<uint32_t> mask) override {
    int64_t words = std::ssize(mask);
    DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    if (!Try([&] { return matcher_->FillNextTokenBitmask(&tensor), true; })) {
      std::ranges::fill(mask, 0);
      return;
    }
    for (const int32_t token : grammar_->banned) mask[token / 32] &= ~(1U << token % 32);
    // It would also allow a stop token that spells the last text, which is then never shown.
    if (matcher_->IsCompleted()) return;
    for (const int32_t token : grammar_->ordinary_stops) mask[token / 32] &= ~(1U << token % 32);
  }

  bool Accept(int32_t token) override {
    if (std::ranges::binary_search(grammar_->banned, token) ||
        !Try([&] { return matcher_->AcceptToken(token); })) {
      return false;
    }
    starts_.push_back(text_.size());
    text_ += grammar_->tables->spelling(token);
    return true;
  }

  void Rollback(int count) override {
    if (matcher_) matcher_->Rollback(count);
    text_.resize(starts_[starts_.size() - count]);
    starts_.resize(starts_.size() - count);
  }

  std::vector<int32_t> ForcedTokens(int most) override {
    std::string text;
    Try([&] { return text = LikelyText(), true; });
    std::vector<int32_t> tokens;
    const auto& known = grammar_->tables->by_spelling;
    for (std::string_view rest = text; !rest.empty() && std::ssize(tokens) < most;) {
      size_t size = std::min(rest.size(), kLongestGuessedToken);
      while (size > 0 && !known.contains(rest.substr(0, size))) --size;
      if (size == 0) break;
      tokens.push_back(known.at(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
    return tokens;
  }

 private:
  // False if the reply has ended, which XGrammar takes for a mistake, or if the call is given up.
  template <typename Call>
  bool Try(Call call) {
    return matcher_ && !matcher_->IsTerminated() && Guard(call);
  }

  // If the call throws, FairThreads::Stopped has the cause.
  template <typename Call>
  bool Guard(Call call) {
    try {
      return call();
    } catch (const constraint::Interrupted&) {
      matcher_.reset();
    } catch (const std::exception& error) {
      matcher_.reset();
      FairThreads::Stop(MatchingFailure(error));
    }
    return false;
  }

  // The forced text. JSON may have a space or not around its punctuation, which forces nothing, so
  // there it goes on as the reply has done so far.
  std::string LikelyText() {
    constexpr int kMostPieces = 6;
    const size_t colon = text_.rfind("\":");
    const bool is_compact = colon < text_.size() - 2 && text_.size() > 2 && text_[colon + 2] != ' ';
    std::string text = text_.substr(text_.size() - std::min<size_t>(text_.size(), 2));
    const size_t known = text.size();
    size_t sure = known;
    int pieces = 0;
    const auto extend = [&](const std::string& piece) {
      if (piece.empty() || !matcher_->AcceptString(piece)) return false;
      text += piece;
      return ++pieces, true;
    };
    while (pieces < kMostPieces) {
      const bool ends_forced_key =
          pieces > 0 && sure == text.size() && text.size() > 1 && text.ends_with('"') &&
          std::string_view(" :,[").find(text[text.size() - 2]) == std::string_view::npos;
      if (extend(matcher_->FindJumpForwardString()) || (ends_forced_key && extend(":"))) {
        sure = text.size();
        continue;
      }
      const bool may_space = text.ends_with(',') || text.ends_with(':');
      if (!may_space && !text.ends_with('{')) break;
      if (!extend(may_space && !is_compact ? " " : "\"")) break;
    }
    if (pieces > 0) matcher_->Rollback(pieces);
    return text.substr(known, sure - known);
  }

  const std::shared_ptr<const Grammar> grammar_;
  std::unique_ptr<xgrammar::GrammarMatcher> matcher_;  // Null once a call has been stopped halfway.
  std::string text_;
  std::vector<size_t> starts_;  // Of each token in `text_`.
};

absl::StatusOr<std::shared_ptr<const Grammar>> CompileGrammar(
    const std::shared_ptr<Tables>& tables, const Pattern& pattern,
    std::span<const int32_t> stop_tokens) {
  constraint::StructuralTag tag;
  std::shared_ptr<Grammar> grammar;
  try {
    WEFT_ASSIGN_OR_RETURN(tag, constraint::StructuralTag::From(pattern));
    grammar = std::make_shared<Grammar>(Grammar{tables,
                                                tables->compiler.CompileStructuralTag(tag.json),
                                                {stop_tokens.begin(), stop_tokens.end()}});
  } catch (const std::exception& error) {
    return InvalidField(tag.field.empty() ? "constraint" : tag.field,
                        "cannot be compiled: " + Cause(error));
  } catch (const constraint::Interrupted&) {
    return FairThreads::Stopped();
  }
  const auto is_named = [&](int32_t id) {
    const std::string& spelling = tables->spelling(id);
    return std::ranges::count(tag.tokens, id) > 0 ||
           (!spelling.empty() && tag.markers.find(spelling) != std::string::npos);
  };
  for (const int32_t id : tables->special) {
    if (!is_named(id) && std::ranges::count(stop_tokens, id) == 0) grammar->banned.push_back(id);
  }
  for (const int32_t id : stop_tokens) {
    if (std::ranges::count(tag.tokens, id) == 0) grammar->ordinary_stops.push_back(id);
  }
  return grammar;
}

}  // namespace

struct ConstraintCompiler::State {
  std::shared_ptr<Tables> tables;
  constraint::GrammarCache<Grammar> cache{kKeptGrammars, kKeptGrammarBytes};
};

absl::StatusOr<MatcherSource> ConstraintCompiler::Compile(const Pattern& pattern,
                                                          std::span<const int32_t> stop_tokens,
                                                          std::string_view owner) const {
  static std::once_flag hooked;
  std::call_once(hooked, [] { xgrammar::checkpoint = constraint::Checkpoint; });
  std::call_once(made_, [this] {
    state_ = std::make_shared<State>();
    state_->tables = std::make_shared<Tables>(tokenizer_, vocabulary_);
  });
  const auto compile = [&] { return CompileGrammar(state_->tables, pattern, stop_tokens); };
  WEFT_ASSIGN_OR_RETURN(
      const auto grammar,
      state_->cache.Get(constraint::PatternKey(pattern, stop_tokens, owner), compile));
  return [grammar] { return std::make_unique<GrammarMatcher>(grammar); };
}

}  // namespace weft
