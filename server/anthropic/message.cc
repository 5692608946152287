// Each run of a reply's events of one kind is a block of the message's `content`.
#include "server/anthropic/message.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/json_tree.h"
#include "server/anthropic/errors.h"
#include "server/anthropic/request.h"

namespace weft::anthropic {
namespace {

using Kind = ReplyEvent::Kind;

// It is never checked, but clients send back only the thinking that has one.
constexpr char kSignature[] = "unsigned";

Json Typed(const char* type) { return Json::Object().Add("type", type); }

Json TextBlock(Kind kind, const std::string& text, const char* signature) {
  if (kind == Kind::kText) return Typed("text").Add("text", text);
  return Typed("thinking").Add("thinking", text).Add("signature", signature);
}

// `input` must be an object, so it is empty for a call that was cut short.
Json CallBlock(const std::string& id, const std::string& name, const std::string& arguments) {
  const bool is_whole = ParseJson(arguments, JsonDialect::kStrict).ok();
  return Typed("tool_use")
      .Add("id", "toolu_" + id)
      .Add("name", name)
      .Add("input", is_whole ? Json::Verbatim(arguments) : Json::Object());
}

Json Blocks(const ReplyEvents& events) {
  Json blocks = Json::List();
  const std::vector<ToolCall> calls = events.calls();
  for (const ReplyEvent& event : events) {
    if (event.kind == Kind::kCall) {
      blocks.Add(CallBlock(event.call_id, event.text, calls[event.call].arguments));
    } else if (event.kind != Kind::kArguments) {
      blocks.Add(TextBlock(event.kind, event.text, kSignature));
    }
  }
  return blocks;
}

Json BlockDelta(const ReplyEvent& event) {
  if (event.kind == Kind::kText) return Typed("text_delta").Add("text", event.text);
  if (event.kind == Kind::kReasoning) return Typed("thinking_delta").Add("thinking", event.text);
  return Typed("input_json_delta").Add("partial_json", event.text);
}

Json StopReason(const ChoiceDelta& delta) {
  if (delta.finish_reason == FinishReason::kNotFinished) return {};
  if (delta.finish_reason == FinishReason::kLength) return "max_tokens";
  if (delta.awaits_tool_results) return "tool_use";
  return delta.stop_string.empty() ? "end_turn" : "stop_sequence";
}

// The fields that say how a message ended, which are null until it has.
Json Ending(const ChoiceDelta& delta) {
  return Json::Object()
      .Add("stop_reason", StopReason(delta))
      .Add("stop_sequence", delta.stop_string.empty() ? Json() : Json(delta.stop_string));
}

Json UsageJson(const Usage& usage) {
  return Json::Object()
      .Add("input_tokens", usage.prompt_tokens - usage.cached_tokens)
      .Add("cache_read_input_tokens", usage.cached_tokens)
      .Add("cache_creation_input_tokens", 0)
      .Add("output_tokens", usage.completion_tokens)
      .Add("output_tokens_details", Json::Object().Add("thinking_tokens", usage.reasoning_tokens));
}

class Message final : public Translator {
 public:
  explicit Message(std::string id) : id_(std::move(id)) {}

  absl::StatusOr<Order> Read(const std::string& body) override { return ParseRequest(body); }

  absl::Status Begin(const Generator& /*generator*/, std::span<const TokenIds> prompts) override {
    prompt_tokens_ = static_cast<int>(prompts.front().size());
    return absl::OkStatus();
  }

  std::string Whole(const Chunk& chunk) override {
    return Envelope(chunk.choices.front(), *chunk.usage, *chunk.provenance).text();
  }

  std::string Events(const Chunk& chunk) override {
    if (chunk.provenance) {
      const Usage usage = {prompt_tokens_,
                           chunk.choices.empty() ? 0 : chunk.choices.front().cached_tokens};
      Emit("message_start", Json::Object().Add("message", Envelope({}, usage, *chunk.provenance)));
    }
    for (const ChoiceDelta& delta : chunk.choices) {
      for (const ReplyEvent& event : delta.events) Take(event);
      ending_ = Ending(delta);
    }
    if (chunk.usage) {
      CloseBlock();
      Emit("message_delta",
           Json::Object().Add("delta", ending_).Add("usage", UsageJson(*chunk.usage)));
    }
    return std::exchange(events_, {});
  }

  std::string LastEvents(const absl::Status& status) override {
    if (status.ok()) return NamedEvent("message_stop", Typed("message_stop"));
    return NamedEvent("error", Json::Verbatim(ErrorReply(status).body));
  }

  HttpReply Refusal(const absl::Status& status) const override { return ErrorReply(status); }

 private:
  Json Envelope(const ChoiceDelta& choice, const Usage& usage, const Provenance& provenance) const {
    return Ending(choice)
        .Add("id", "msg_" + id_)
        .Add("type", "message")
        .Add("role", "assistant")
        .Add("model", provenance.model)
        .Add("content", Blocks(choice.events))
        .Add("usage", UsageJson(usage))
        .Add("system_fingerprint", provenance.fingerprint)
        .Add("seed", provenance.seed)
        .Add("template_time", provenance.template_time);
  }

  void Take(const ReplyEvent& event) {
    if (event.kind == Kind::kCall) {
      return OpenBlock(event.kind, CallBlock(event.call_id, event.text, "{}"));
    }
    if (event.kind != Kind::kArguments && event.kind != open_) {
      OpenBlock(event.kind, TextBlock(event.kind, "", ""));
    }
    EmitDelta(BlockDelta(event));
  }

  void OpenBlock(Kind kind, const Json& block) {
    CloseBlock();
    open_ = kind;
    Emit("content_block_start", AboutBlock().Add("content_block", block));
  }

  void CloseBlock() {
    if (!open_) return;
    if (open_ == Kind::kReasoning) EmitDelta(Typed("signature_delta").Add("signature", kSignature));
    Emit("content_block_stop", AboutBlock());
    open_.reset();
    ++index_;
  }

  Json AboutBlock() const { return Json::Object().Add("index", index_); }
  void EmitDelta(const Json& delta) {
    Emit("content_block_delta", AboutBlock().Add("delta", delta));
  }
  void Emit(const char* type, Json fields) {
    events_ += NamedEvent(type, fields.Add("type", type));
  }

  const std::string id_;
  int prompt_tokens_ = 0;

  // Of a stream.
  int index_ = 0;             // The number of blocks that are done.
  std::optional<Kind> open_;  // The kind of the one under way.
  Json ending_;
  std::string events_;  // Not yet sent.
};

}  // namespace

void StartMessage(Service& service, RoutedCall routed) {
  auto message = std::make_unique<Message>(routed.request.id);
  StartGeneration(service, "anthropic", "/v1/messages", std::move(message), std::move(routed));
}

}  // namespace weft::anthropic
