// What make_expected.py recorded of templates with tools, and a way to read replies under them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/files.h"
#include "runtime/chat/chat_template.h"
#include "runtime/chat/reply_parser.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/text/fixtures.h"

namespace weft {

inline const JsonField& ExpectedTools() {
  static const JsonField expected = JsonField::Load(TextFixture("expected_tools.json")).value();
  return expected;
}

inline Chat ChatOf(const JsonField& recorded) {
  const JsonField json = JsonField::Parse(TextOf(recorded), "the chat").value();
  Chat chat;
  for (const JsonField& field : json["messages"].items()) {
    ChatMessage message{TextOf(field["role"]), TextOf(field["content"])};
    field["reasoning_content"].Read(message.reasoning);
    field["tool_call_id"].Read(message.tool_call_id);
    for (const JsonField& call : field["tool_calls"].items()) {
      message.tool_calls.push_back(
          {TextOf(call["id"]), TextOf(call["name"]), TextOf(call["arguments"])});
    }
    chat.messages.push_back(message);
  }
  for (const JsonField& field : json["tools"].items()) {
    Tool tool{.name = TextOf(field["name"]), .parameters = field["parameters"].ToText()};
    field["description"].Read(tool.description);
    field["strict"].Read(tool.strict);
    chat.tools.push_back(tool);
  }
  return chat;
}

// A question with the tools `run` and `run_clock`, for a model that reasons if it can.
inline Chat Asking() {
  Chat chat = ChatOf(ExpectedTools()["chats"].item(0));
  chat.variables.Set("enable_thinking", jinja::Value::Bool(true));
  chat.variables.Set("thinking", jinja::Value::Bool(true));
  return chat;
}

inline std::string Compact(const std::string& json) {
  const absl::StatusOr<JsonNode> parsed = ParseJson(json, JsonDialect::kStrict);
  return parsed.ok() ? WriteJson(*parsed) : "not JSON: " + json;
}

// A recorded template, with a tokenizer in which the usual markers are special tokens.
class ToolModel {
 public:
  explicit ToolModel(std::string_view name) {
    const JsonField source = ExpectedTools()["templates"][name]["source"];
    const ScratchFolder folder;
    folder.Write("template", source.is_set() ? TextOf(source) : ReadFile(*Locate(name)).value());
    template_ = ChatTemplate::Load(TextFixture("forms/llama2"), folder.path() / "template").value();
  }

  static const Tokenizer& tokenizer() {
    static const std::unique_ptr<Tokenizer> tokenizer = [] {
      const ScratchFolder folder;
      folder.CopyFrom("tests/fixtures/agent");
      folder.Patch("tokenizer_config.json", R"({"extra_special_tokens": [
          "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]", "<|tool_call>",
          "<tool_call|>", "<|\"|>", "<|channel>", "<channel|>", "<|tool_call|>", "<|python_tag|>",
          "<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>", "｜DSML｜"]})");
      return Tokenizer::Load(folder.path()).value();
    }();
    return *tokenizer;
  }

  static std::vector<int32_t> Tokens(const std::string& text) {
    return tokenizer().Encode(text, /*add_special_tokens=*/false).value();
  }

  const ChatTemplate& chat_template() const { return *template_; }

  absl::StatusOr<ReplyPlan> Plan(const Chat& chat, bool answer_is_constrained = false) const {
    const std::vector<int32_t> prompt = template_->Encode(chat, 0, tokenizer()).value();
    return ReplyPlan::For(chat, template_->HabitsFor(chat),
                          {&tokenizer(), prompt, answer_is_constrained});
  }

 private:
  std::unique_ptr<ChatTemplate> template_;
};

// Gives the parser `group` tokens at a time.
inline ReplyEvents Parse(const ReplyPlan& plan, std::span<const int32_t> tokens, size_t group = 1,
                         bool finishes = true) {
  TextStream stream(ToolModel::tokenizer(), {}, StopStrings({}));
  ReplyParser parser(std::make_shared<const ReplyPlan>(plan), /*id_seed=*/1);
  ReplyEvents events;
  TextStream::Piece joined;
  for (size_t index = 0; index < tokens.size(); ++index) {
    const TextStream::Piece piece = stream.Push(tokens[index], /*may_stop=*/true);
    for (const auto [offset, id] : piece.special_tokens) {
      joined.special_tokens.push_back({joined.text.size() + offset, id});
    }
    joined.text += piece.text;
    if ((index + 1) % group == 0) parser.Push(std::exchange(joined, {}), events);
  }
  parser.Push(joined, events);
  if (finishes) parser.Finish(events);
  return events;
}

}  // namespace weft
