// Whole requests to the model that was trained to reason and to call a tool.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "runtime/generator/generator.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

class ToolCalls : public testing::Test {
 protected:
  struct Reply : ChoiceDelta {
    Usage usage;
  };

  Reply Generate() {
    Signal woken;
    const auto generation = generator_->Start(request_, {[&] { woken.Post(); }}).value();
    for (Reply whole;;) {
      woken.Await();
      const std::optional<Chunk> chunk = generation->Poll().value();
      if (!chunk) continue;
      const ChoiceDelta& delta = chunk->choices.at(0);
      whole.events.Add(delta.events);
      whole.token_ids.insert(whole.token_ids.end(), delta.token_ids.begin(), delta.token_ids.end());
      if (!chunk->usage) continue;
      whole.finish_reason = delta.finish_reason;
      whole.awaits_tool_results = delta.awaits_tool_results;
      whole.stop_string = delta.stop_string;
      whole.usage = *chunk->usage;
      return whole;
    }
  }

  Chat& chat() { return std::get<Chat>(request_.inputs[0]); }

  const std::unique_ptr<Generator> generator_ = Generator::Load({.model = "tests/fixtures/agent",
                                                                 .device = DeviceKind::kCpu,
                                                                 .threads = 1,
                                                                 .max_context = 1024})
                                                    .value();
  GenerateRequest request_{
      .inputs = {Chat{
          .messages = {{"user", "Is it sunny?"}},
          .tools = {{.name = "get_weather",
                     .parameters = R"({"properties": {"city": {"type": "string"}}})"}}}},
      .max_tokens = 200,
      .sampling = {.seed = 1}};
};

TEST_F(ToolCalls, TakeTwoTurns) {
  const Reply first = Generate();
  EXPECT_EQ(first.events.reasoning(), "I need a tool.");
  EXPECT_EQ(first.events.text(), "");
  const ToolCall call = first.events.calls().at(0);
  EXPECT_EQ(call, (ToolCall{call.id, "get_weather", R"({"city": "Paris"})"}));
  EXPECT_TRUE(first.awaits_tool_results);
  EXPECT_EQ(first.usage.reasoning_tokens,
            generator_->Tokenize("<think>\nI need a tool.\n</think>", std::nullopt)->size());

  chat().messages.push_back({.role = "assistant", .tool_calls = {call}});
  chat().messages.push_back({.role = "tool", .content = "21", .tool_call_id = call.id});
  const Reply second = Generate();
  EXPECT_EQ(second.events.text(), "It is sunny in Paris.");
  EXPECT_FALSE(second.awaits_tool_results);
}

TEST_F(ToolCalls, HaveIdsFromTheSeedAndThePrompt) {
  const auto id = [&] { return Generate().events.calls().at(0).id; };
  const std::string first = id();
  EXPECT_EQ(id(), first);
  request_.sampling.seed = 2;
  const std::string second = id();
  EXPECT_NE(second, first);
  chat().messages[0].content = "Is it wet?";
  EXPECT_NE(id(), second);
}

TEST_F(ToolCalls, ResumeAfterAnyToken) {
  const Reply whole = Generate();
  for (size_t count = 1; count <= whole.token_ids.size(); ++count) {
    request_.resume_token_ids.assign(whole.token_ids.begin(), whole.token_ids.begin() + count);
    const Reply rest = Generate();
    EXPECT_TRUE(whole.events.reasoning().ends_with(rest.events.reasoning()));
    EXPECT_EQ(rest.events.text(), "");
    EXPECT_TRUE(rest.awaits_tool_results);
    EXPECT_EQ(rest.usage.reasoning_tokens, whole.usage.reasoning_tokens);
    if (count <= whole.usage.reasoning_tokens) continue;

    // Within a call nothing is held back, so a reply cut here has all that was sent before.
    const GenerateRequest resuming = request_;
    request_.resume_token_ids.clear();
    request_.max_tokens = count;
    ReplyEvents joined = Generate().events;
    joined.Add(rest.events);
    EXPECT_EQ(joined, whole.events) << count;
    request_ = resuming;
  }
}

TEST_F(ToolCalls, AwaitNoResultsIfCutShort) {
  request_.stop = {"never", "ris"};
  const Reply stopped = Generate();
  EXPECT_EQ(stopped.events.calls().at(0).arguments, R"({"city": "Pa)");
  EXPECT_EQ(stopped.stop_string, "ris");
  EXPECT_FALSE(stopped.awaits_tool_results);

  request_.stop.clear();
  request_.max_tokens = stopped.token_ids.size();
  const Reply cut = Generate();
  EXPECT_EQ(cut.events.calls().at(0).arguments, R"({"city": "Paris)");
  EXPECT_EQ(cut.finish_reason, FinishReason::kLength);
  EXPECT_FALSE(cut.awaits_tool_results);
}

TEST_F(ToolCalls, FollowTheChoiceAndTheSchema) {
  chat().tools.push_back({.name = "book", .parameters = R"({"required": ["nights"],
      "properties": {"nights": {"type": "integer"}}, "additionalProperties": false})"});
  chat().tool_choice = {ToolChoice::Mode::kRequired, {"book"}};
  const ToolCall call = Generate().events.calls().at(0);
  EXPECT_EQ(call.name, "book");
  EXPECT_THAT(call.arguments, testing::MatchesRegex(R"(\{\s?"nights":\s?-?[0-9]+\s?\})"));

  chat().tool_choice = {ToolChoice::Mode::kNone};
  request_.constraint = {.kind = Constraint::Kind::kChoices, .choices = {"yes"}};
  const Reply answer = Generate();
  EXPECT_EQ(answer.events.reasoning(), "I need a tool.");
  EXPECT_EQ(answer.events.text(), "yes");
}

}  // namespace
}  // namespace weft
