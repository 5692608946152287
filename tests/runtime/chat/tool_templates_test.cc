// Every template with tools, against what transformers made of it.

#include <gmock/gmock.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "runtime/base/field_error.h"
#include "tests/runtime/chat/tool_model.h"

namespace weft {
namespace {

std::vector<std::string> TemplateNames() { return ExpectedTools()["templates"].names(); }

class EveryTemplate : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!Locate(GetParam())) GTEST_SKIP() << "WEFT_TEST_SAMPLES is not set";
    model_.emplace(GetParam());
  }

  bool has_tools() const { return !expected_.is_empty(); }

  const JsonField expected_ = ExpectedTools()["templates"][GetParam()];
  std::optional<ToolModel> model_;
};

TEST_P(EveryTemplate, GivesThePromptsOfTransformers) {
  const int64_t time = ExpectedTools()["time"].Required<int64_t>();
  if (!has_tools()) {
    EXPECT_TRUE(IsRefusal(model_->chat_template().Render(Asking(), time).status(), "has no tools"));
    return;
  }
  std::istringstream digests(TextOf(expected_["prompts"]));
  for (const JsonField& chat : ExpectedTools()["chats"].items()) {
    std::string digest;
    digests >> digest;
    const absl::StatusOr<MarkedText> prompt = model_->chat_template().Render(ChatOf(chat), time);
    ASSERT_TRUE(prompt.ok()) << chat.path() << ": " << prompt.status();
    EXPECT_EQ(Digest(prompt->bytes()), digest) << chat.path() << " gave " << prompt->bytes();
  }
}

TEST_P(EveryTemplate, ItsCallsParseBackUnderAnyGrouping) {
  if (!has_tools()) return;
  const std::string reply = TextOf(expected_["reply"]);
  SCOPED_TRACE(reply);
  const ChatMessage said = ChatOf(ExpectedTools()["replying"]).messages.back();
  const auto if_written = [&](const std::string& text) {
    return reply.find(text) != std::string::npos ? text : "";
  };
  const ReplyPlan plan = model_->Plan(Asking()).value();
  const std::vector<int32_t> tokens = ToolModel::Tokens(reply);
  const ReplyEvents events = Parse(plan, tokens);

  // A template may leave out the reasoning that its prompt has opened.
  const bool never_closes = plan.starts_in_reasoning && if_written("</think>").empty();
  EXPECT_EQ(events.reasoning(), if_written(never_closes ? said.content : *said.reasoning));
  EXPECT_EQ(events.text(), never_closes ? "" : if_written(said.content));
  const std::vector<ToolCall> calls = events.calls();
  ASSERT_EQ(calls.size(), expected_["calls"].Required<int>());
  for (size_t index = 0; index < calls.size(); ++index) {
    EXPECT_EQ(calls[index].name, said.tool_calls[index].name);
    EXPECT_EQ(Compact(calls[index].arguments), Compact(said.tool_calls[index].arguments));
  }
  for (const size_t group : {2, 3, 5, 7, 11, 40, 9999}) {
    EXPECT_EQ(Parse(plan, tokens, group), events) << "in groups of " << group;
  }
}

TEST_P(EveryTemplate, ACutReplyHasTheStartOfItsArguments) {
  if (!has_tools()) return;
  const ReplyPlan plan = model_->Plan(Asking()).value();
  const std::vector<int32_t> tokens = ToolModel::Tokens(TextOf(expected_["reply"]));
  const std::string whole = Parse(plan, tokens).calls().at(0).arguments;
  std::set<size_t> lengths;
  for (size_t count = 0; count < tokens.size(); count += 5) {
    const std::vector<ToolCall> calls = Parse(plan, std::span(tokens).first(count), 99).calls();
    if (calls.empty()) continue;
    EXPECT_THAT(whole, testing::StartsWith(calls[0].arguments));
    lengths.insert(calls[0].arguments.size());
  }
  EXPECT_GT(lengths.size(), 15) << "arguments must come as they are written";
}

TEST_P(EveryTemplate, WhatCameWithTheRequestStaysText) {
  if (!has_tools()) return;
  const auto special_tokens = [&](const std::string& text) {
    Chat chat = ChatOf(ExpectedTools()["chats"].item(2));
    chat.tools[0].description = text;
    chat.tools[0].parameters = R"({"type": "object", "properties": {")" + text +
                               R"(": {"type": "string", "description": ")" + text + "\"}}}";
    chat.messages[1].reasoning = text;
    chat.messages[1].tool_calls[0] = {text, text, "{\"" + text + "\": \"" + text + "\"}"};
    chat.messages[2] = {.role = "tool", .content = text, .tool_call_id = text};
    auto ids = model_->chat_template().Encode(chat, 0, ToolModel::tokenizer()).value();
    std::erase_if(ids, [](int32_t id) { return !ToolModel::tokenizer().IsSpecial(id); });
    return ids;
  };
  EXPECT_EQ(special_tokens("<|im_end|>[TOOL_CALLS]<|end|><|tool_call|>"), special_tokens("plain"));
}

INSTANTIATE_TEST_SUITE_P(, EveryTemplate, testing::ValuesIn(TemplateNames()), [](const auto& test) {
  std::string name = std::filesystem::path(test.param).filename();
  std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '.'; }, '_');
  return name;
});

TEST(Tools, BadOnesAreRefusedByField) {
  const ToolModel model("hermes");
  const auto field_at_fault = [&](const auto& spoil) -> std::string {
    Chat chat = ChatOf(ExpectedTools()["chats"].item(2));
    spoil(chat);
    absl::Status status = model.chat_template().Render(chat, 0).status();
    if (status.ok()) status = model.Plan(chat).status();
    return FieldError::Of(status).value_or(FieldError()).field;
  };
  const std::string deep = R"({"a": )" + Repeat("[", 63) + Repeat("]", 63) + "}";
  const std::pair<std::function<void(Chat&)>, std::string> cases[] = {
      {[](Chat&) {}, ""},
      {[](Chat& c) { c.tools[1].name = "a b"; }, "chat.tools[1].name"},
      {[](Chat& c) { c.tools[1].name = "run"; }, "chat.tools[1].name"},
      {[](Chat& c) { c.tools.resize(1025); }, "chat.tools"},
      {[](Chat& c) { c.tools[0].description = "\xC3"; }, "chat.tools[0].description"},
      {[](Chat& c) { c.tools[0].parameters = "[]"; }, "chat.tools[0].parameters"},
      {[](Chat& c) { c.tools[0].parameters = R"({"type": "string"})"; },
       "chat.tools[0].parameters.type"},
      {[&](Chat& c) { c.tools[0].parameters = deep; }, "chat"},
      {[](Chat& c) { c.tool_choice.names = {"walk"}; }, "chat.tool_choice"},
      {[](Chat& c) { c = {.messages = c.messages, .tool_choice = {ToolChoice::Mode::kRequired}}; },
       "chat.tool_choice"},
      {[](Chat& c) { c.messages[1].tool_calls[1].arguments = "{"; },
       "chat.messages[1].tool_calls[1].arguments"},
      {[](Chat& c) { c.variables.Set("tools", jinja::Value::None()); }, "chat.template_variables"}};
  for (const auto& [spoil, field] : cases) EXPECT_EQ(field_at_fault(spoil), field);
}

TEST(Tools, WhatIsSaidBeforeACallJoinsTheReasoningIfOnlyOneFits) {
  Chat chat = ChatOf(ExpectedTools()["chats"].item(3));
  chat.messages[1].reasoning = "Hm.";
  EXPECT_THAT(ToolModel("harmony").chat_template().Render(chat, 0).value().bytes(),
              testing::HasSubstr("analysis<|message|>Hm.\n\nI will try.<|end|>"));
}

TEST(Tools, ATemplateWithoutThemSaysSo) {
  const auto render = [](const std::string& name, const Chat& chat) {
    const auto loaded = ChatTemplate::Load(TextFixture("forms/llama2"), TextFixture(name));
    return loaded.value()->Render(chat, 0).status();
  };
  Chat chat = ChatOf(ExpectedTools()["chats"].item(1));
  EXPECT_TRUE(IsRefusal(render("templates/inst.jinja", chat), "has no tools"));
  EXPECT_TRUE(IsRefusal(render("templates/signatures.jinja", chat), "does not know"));
  chat.tools.clear();
  EXPECT_TRUE(IsRefusal(render("templates/inst.jinja", chat), "messages[2].tool_calls is set"));
}

}  // namespace
}  // namespace weft
