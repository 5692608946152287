#include "runtime/text/bpe/pre_tokenizer.h"

#include <utility>

#include "runtime/base/status.h"
#include "runtime/text/bpe/byte_alphabet.h"

namespace weft::bpe {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Whether a stretch of text belongs to the same word as the one before it.
bool Joins(Behavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return matched && !previous_matched;
    case Behavior::kMergedWithNext:
      return previous_matched && !matched;
    case Behavior::kContiguous:
      return matched == previous_matched;
    default:
      return false;
  }
}

// Takes one word at a time through all the steps, so that no list of words is ever held.
class Walk {
 public:
  Walk(const PreTokenizer& pre_tokenizer, absl::FunctionRef<void(std::string_view)> visit)
      : pre_tokenizer_(pre_tokenizer), visit_(visit), buffers_(pre_tokenizer.steps.size()) {}

  void Feed(size_t step, std::string_view word, bool first) {
    if (word.empty()) return;
    if (step == pre_tokenizer_.steps.size()) return visit_(word);
    std::visit([&](const auto& kind) { Run(kind, step, word, first); }, pre_tokenizer_.steps[step]);
  }

  const absl::Status& status() const { return status_; }

 private:
  void Run(const PreTokenizer::Split& split, size_t step, std::string_view text, bool first) {
    size_t begin = 0;  // Of the word being gathered, which reaches to `end`.
    size_t end = 0;
    bool last_matched = false;
    const auto flush = [&] {
      if (split.behavior != Behavior::kRemoved || !last_matched) {
        Feed(step + 1, text.substr(begin, end - begin), first && begin == 0);
      }
      begin = end;
    };
    const auto take = [&](size_t up_to, bool matched) {
      if (!Joins(split.behavior, last_matched, matched)) flush();
      end = up_to;
      last_matched = matched;
    };
    status_.Update(split.pattern.ForEachMatch(text, [&](size_t match_begin, size_t match_end) {
      if (match_begin > end) take(match_begin, split.invert);
      take(match_end, !split.invert);
    }));
    if (end < text.size()) take(text.size(), split.invert);
    flush();
  }

  void Run(const PreTokenizer::Prefix& prefix, size_t step, std::string_view word, bool first) {
    if ((first || !prefix.only_first) && !word.starts_with(prefix.text)) {
      word = buffers_[step].assign(prefix.text).append(word);
    }
    Feed(step + 1, word, first);
  }

  void Run(const PreTokenizer::ReplaceSpaces& replace, size_t step, std::string_view word,
           bool first) {
    std::string& result = buffers_[step];
    result.clear();
    for (const char byte : word) {
      if (byte == ' ') {
        result += replace.mark;
      } else {
        result += byte;
      }
    }
    Feed(step + 1, result, first);
  }

  void Run(PreTokenizer::SpellBytes /*kind*/, size_t step, std::string_view word, bool first) {
    buffers_[step].clear();
    AppendSpelling(word, buffers_[step]);
    Feed(step + 1, buffers_[step], first);
  }

  const PreTokenizer& pre_tokenizer_;
  absl::FunctionRef<void(std::string_view)> visit_;
  std::vector<std::string> buffers_;  // By step.
  absl::Status status_;
};

}  // namespace

absl::Status PreTokenizer::AddByteLevel(bool add_prefix_space, bool use_regex) {
  for (const auto& step : steps) {
    if (std::holds_alternative<SpellBytes>(step)) {
      return absl::InvalidArgumentError("a second ByteLevel pre-tokenizer is not supported");
    }
  }
  if (add_prefix_space) steps.emplace_back(Prefix{" "});
  if (use_regex) WEFT_RETURN_IF_ERROR(AddSplit(kGpt2Words));
  steps.emplace_back(SpellBytes{});
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const std::string& mark, Prepend prepend, bool split) {
  steps.emplace_back(ReplaceSpaces{mark});
  if (prepend != Prepend::kNever) steps.emplace_back(Prefix{mark, prepend == Prepend::kFirst});
  if (split) {
    WEFT_ASSIGN_OR_RETURN(Regex pattern, Regex::Literal(mark));
    steps.emplace_back(Split{std::move(pattern), Behavior::kMergedWithNext});
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(std::string_view pattern, Behavior behavior) {
  WEFT_ASSIGN_OR_RETURN(Regex regex, Regex::Compile(pattern));
  steps.emplace_back(Split{std::move(regex), behavior});
  return absl::OkStatus();
}

absl::Status PreTokenizer::ForEachWord(std::string_view text, bool first,
                                       absl::FunctionRef<void(std::string_view)> visit) const {
  Walk walk(*this, visit);
  walk.Feed(0, text, first);
  return walk.status();
}

}  // namespace weft::bpe
