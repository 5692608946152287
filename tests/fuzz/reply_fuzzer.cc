// The first three bytes choose a format of calls, a syntax of reasoning and a size for the pieces.
// The rest is a reply, which must give the same orderly events in pieces as in one.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/check.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/reply_parser.h"

namespace weft {
namespace {

constexpr char kSchema[] =
    R"({"properties": {"code": {"type": "string"}, "count": {"type": "integer"},
    "more": {"type": "object"}, "note": {"type": ["string", "null", "array"]}}})";

ReplyEvents Parse(const std::shared_ptr<const ReplyPlan>& plan, std::string_view bytes,
                  size_t step) {
  ReplyParser parser(plan, /*id_seed=*/0);
  ReplyEvents events;
  Utf8Assembler assembler;
  for (size_t at = 0; at < bytes.size(); at += step) {
    TextStream::Piece piece;
    assembler.Append(bytes.substr(at, step), piece.text);
    parser.Push(piece, events);
  }
  parser.Finish(events);
  return events;
}

void Fuzz(const uint8_t* choices, std::string_view reply) {
  const TemplateHabits habits{
      .reasoning = &ReasoningSyntaxes()[choices[1] % ReasoningSyntaxes().size()],
      .calls = &CallFormats()[choices[0] % CallFormats().size()]};
  const Chat chat{.tools = {{.name = "run", .parameters = kSchema}, {.name = "run_clock"}}};
  const auto plan = std::make_shared<const ReplyPlan>(
      ReplyPlan::For(chat, habits, {.answer_is_constrained = choices[2] >= 128}).value());
  const ReplyEvents events = Parse(plan, reply, 1 + choices[2] % 8);
  WEFT_CHECK(events == Parse(plan, reply, reply.size()));

  int calls = 0;
  bool follows_call = false;
  for (const ReplyEvent& event : events) {
    WEFT_CHECK(!event.text.empty() && !FindInvalidUtf8(event.text));
    WEFT_CHECK(event.kind != ReplyEvent::Kind::kArguments || follows_call);
    follows_call = event.kind == ReplyEvent::Kind::kCall;
    if (follows_call) WEFT_CHECK(event.call == calls++);
  }
}

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size >= 3) weft::Fuzz(data, {reinterpret_cast<const char*>(data) + 3, size - 3});
  return 0;
}
