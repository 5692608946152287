#include "runtime/chat/reply_parser.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "runtime/base/utf8.h"
#include "runtime/chat/tools.h"

namespace weft {
namespace {

using Kind = ReplyEvent::Kind;
using Verdict = Match::Verdict;

}  // namespace

ReplyParser::ReplyParser(std::shared_ptr<const ReplyPlan> plan, uint64_t id_seed)
    : plan_(std::move(plan)),
      id_seed_(id_seed),
      place_(plan_->starts_in_reasoning ? Place::kReasoning : Place::kStart),
      follows_marker_(plan_->starts_in_reasoning),
      has_reasoned_(plan_->starts_in_reasoning) {}

void ReplyParser::Push(const TextStream::Piece& piece, ReplyEvents& events) {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (const auto [offset, id] : piece.special_tokens) {
    AppendCharacters(text.substr(done, offset - done), unread_);
    unread_ += static_cast<char32_t>(kFirstToken + id);
    done = offset;
  }
  AppendCharacters(text.substr(done), unread_);
  Read(events);
}

void ReplyParser::Finish(ReplyEvents& events) {
  const bool ends_in_call =
      place_ >= Place::kArguments || std::ranges::any_of(plan_->calls, [&](const auto& syntax) {
        return !syntax.is_bare && syntax.open.AtStartOf(unread_).found();
      });
  if (!ends_in_call) {
    unread_ += kEndOfReply;
    Read(events);
    const bool may_be_blank = plan_->answer_is_constrained && !is_reasoning() && calls_ == 0;
    if (!follows_marker_ || may_be_blank) Release(events);
  }
  unread_.clear();
  held_.clear();
}

void ReplyParser::Read(ReplyEvents& events) {
  SymbolView text = unread_;
  for (bool goes_on = true; goes_on && !text.empty();) {
    switch (place_) {
      case Place::kArguments:
        goes_on = ReadArguments(text, events);
        break;
      case Place::kAfterArguments:
        goes_on = ReadAfterArguments(text);
        break;
      case Place::kAfterCall:
        goes_on = ReadAfterCall(text, events);
        break;
      default:
        goes_on = ReadProse(text, events);
    }
  }
  unread_.erase(0, unread_.size() - text.size());
}

bool ReplyParser::ReadProse(SymbolView& text, ReplyEvents& events) {
  if (!(has_answered_ && plan_->answer_is_constrained)) {
    Match marker = TakeCallStart(text, events);
    if (marker.verdict == Verdict::kNo) marker = TakeReasoningMarker(text);
    if (marker.verdict != Verdict::kNo) return marker.found();
  }
  Say(text.front(), events);
  text.remove_prefix(1);
  return true;
}

// A call may start within the reasoning, and then ends it.
Match ReplyParser::TakeCallStart(SymbolView& text, ReplyEvents& events) {
  if (plan_->mode == ToolChoice::Mode::kNone) return {};
  for (const ReplyPlan::Calls& syntax : plan_->calls) {
    const Match open = syntax.open.AtStartOf(text);
    const Match lead = open.found() ? syntax.before_name.AtStartOf(text.substr(open.length)) : open;
    const Head head = lead.found() ? FindHead(syntax, text, open.length + lead.length) : Head{lead};
    if (head.match.found()) {
      syntax_ = &syntax;
      StartCall(head, text, events);
    }
    if (head.match.verdict != Verdict::kNo) return head.match;
  }
  return {};
}

Match ReplyParser::TakeReasoningMarker(SymbolView& text) {
  const auto take = [&](const Marker& marker, Place next, int own_newlines) {
    const Match match = marker.AtStartOf(text);
    text.remove_prefix(match.length);
    if (match.found()) PassMarker(next, own_newlines);
    return match;
  };
  if (place_ == Place::kReasoning) {
    return take(plan_->reasoning_close, plan_->has_channels ? Place::kStart : Place::kAnswer,
                plan_->newlines_after_reasoning);
  }
  if (place_ == Place::kStart) {
    const Match open = take(plan_->reasoning_open, Place::kReasoning, kAnyNumber);
    has_reasoned_ |= open.found();
    if (open.verdict != Verdict::kNo) return open;
  }
  if (plan_->has_channels) return take(plan_->answer_marks, Place::kStart, 0);
  return has_reasoned_ ? take(plan_->answer_marks, Place::kAnswer, 0) : Match();
}

ReplyParser::Head ReplyParser::FindHead(const ReplyPlan::Calls& syntax, SymbolView text,
                                        size_t offset) const {
  size_t end = offset;
  for (; end < text.size() && IsToolNameCharacter(text[end]); ++end) {
    if (end - offset == kMaxToolNameBytes) return {};
  }
  if (end == text.size()) return {{Verdict::kUndecided}};
  const std::string name = CharactersOf(text.substr(offset, end - offset));
  const auto function =
      std::ranges::lower_bound(plan_->functions, name, {}, &ReplyPlan::Function::name);
  if (function == plan_->functions.end() || function->name != name) return {};
  const Match rest = syntax.after_name.AtStartOf(text.substr(end));
  return {{rest.verdict, end + rest.length}, &*function};
}

void ReplyParser::StartCall(const Head& head, SymbolView& text, ReplyEvents& events) {
  text.remove_prefix(head.match.length);
  events.Add(
      {Kind::kCall, head.function->name, calls_, MakeCallId(std::to_string(calls_), id_seed_)});
  ++calls_;
  arguments_ = ArgumentReader::For(syntax_->arguments, head.function->schema);
  PassMarker(Place::kArguments);
}

bool ReplyParser::ReadArguments(SymbolView& text, ReplyEvents& events) {
  std::string json;
  const bool is_whole = arguments_->Read(text, json);
  events.Add({Kind::kArguments, std::move(json), calls_ - 1});
  if (is_whole) place_ = Place::kAfterArguments;
  return is_whole;
}

bool ReplyParser::ReadAfterArguments(SymbolView& text) {
  const Match end = syntax_->after_arguments.AtStartOf(text);
  if (end.undecided()) return false;
  text.remove_prefix(end.length);
  place_ = Place::kAfterCall;
  return true;
}

bool ReplyParser::ReadAfterCall(SymbolView& text, ReplyEvents& events) {
  const Match next = syntax_->next.AtStartOf(text);
  const Head head = next.found() ? FindHead(*syntax_, text, next.length) : Head{next};
  if (head.match.found()) StartCall(head, text, events);
  if (head.match.verdict != Verdict::kNo) return head.match.found();

  const Match close = syntax_->close.AtStartOf(text);
  if (close.undecided()) return false;
  text.remove_prefix(close.length);
  place_ = Place::kAnswer;
  return true;
}

void ReplyParser::PassMarker(Place next, int own_newlines) {
  place_ = next;
  own_newlines_ = own_newlines;
  follows_marker_ = true;
  held_.clear();
}

void ReplyParser::Say(char32_t symbol, ReplyEvents& events) {
  if (!IsCharacter(symbol)) return;
  if (symbol == '\n' && follows_marker_ && held_.empty() && own_newlines_ > 0) {
    --own_newlines_;
    return;
  }
  AppendUtf8(symbol, held_);
  const bool marker_may_follow =
      plan_->mode != ToolChoice::Mode::kNone || is_reasoning() ||
      !plan_->answer_marks.spellings().empty() ||
      (place_ == Place::kStart && !plan_->reasoning_open.spellings().empty());
  if (IsBlank(symbol) && marker_may_follow) return;
  follows_marker_ = false;
  if (!is_reasoning()) {
    place_ = Place::kAnswer;
    has_answered_ = true;
  }
  Release(events);
}

void ReplyParser::Release(ReplyEvents& events) {
  events.Add({is_reasoning() ? Kind::kReasoning : Kind::kText, std::exchange(held_, {})});
}

}  // namespace weft
