#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "runtime/chat/argument_reader.h"
#include "runtime/chat/marker.h"
#include "runtime/chat/reply_events.h"
#include "runtime/chat/reply_plan.h"
#include "runtime/text/text_stream.h"

namespace weft {

// Sorts the text of one choice into reasoning, answer and calls while it is being written. It holds
// back what may start a marker, and never takes anything back, so the events join to the same reply
// wherever the text is cut. White space before a marker is dropped, and so are the newlines after
// one, though of those before an answer only the template's own. The
// grammar keeps calls well-formed, but any text at all is safe to give it. Not thread-safe.
class ReplyParser {
 public:
  // The ids of calls depend only on `id_seed` and their order.
  ReplyParser(std::shared_ptr<const ReplyPlan> plan, uint64_t id_seed);

  void Push(const TextStream::Piece& piece, ReplyEvents& events);
  // Gives what was held back, once no more will come. A call that was cut short stays so.
  void Finish(ReplyEvents& events);

  bool is_reasoning() const { return place_ == Place::kReasoning; }
  // Whether there are calls, and all are whole.
  bool has_whole_calls() const { return calls_ > 0 && place_ != Place::kArguments; }

 private:
  enum class Place { kStart, kReasoning, kAnswer, kArguments, kAfterArguments, kAfterCall };

  static constexpr int kAnyNumber = std::numeric_limits<int>::max();

  // What comes before a call's arguments.
  struct Head {
    Match match;
    const ReplyPlan::Function* function = nullptr;
  };

  void Read(ReplyEvents& events);
  // These take from the front of `text`, and give false if they need more of it.
  bool ReadProse(SymbolView& text, ReplyEvents& events);
  bool ReadArguments(SymbolView& text, ReplyEvents& events);
  bool ReadAfterArguments(SymbolView& text);
  bool ReadAfterCall(SymbolView& text, ReplyEvents& events);
  // These take the marker that `text` starts with, if it does.
  Match TakeCallStart(SymbolView& text, ReplyEvents& events);
  Match TakeReasoningMarker(SymbolView& text);

  // Of a call whose name comes at `offset`.
  Head FindHead(const ReplyPlan::Calls& syntax, SymbolView text, size_t offset) const;
  void StartCall(const Head& head, SymbolView& text, ReplyEvents& events);
  void PassMarker(Place next, int own_newlines = kAnyNumber);
  void Say(char32_t symbol, ReplyEvents& events);
  void Release(ReplyEvents& events);

  std::shared_ptr<const ReplyPlan> plan_;
  uint64_t id_seed_;
  Place place_;
  Symbols unread_;
  std::string held_;               // White space, which a marker may yet follow.
  bool follows_marker_;            // With nothing but white space since.
  int own_newlines_ = kAnyNumber;  // How many more that marker may have after it.
  bool has_reasoned_;
  bool has_answered_ = false;
  int calls_ = 0;
  const ReplyPlan::Calls* syntax_ = nullptr;  // Of the latest call.
  std::unique_ptr<ArgumentReader> arguments_;
};

}  // namespace weft
