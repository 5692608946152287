// The grammar and the parser must agree, so these run patterns through the real compiler.
#include "runtime/chat/reply_pattern.h"

#include <gmock/gmock.h>

#include <random>
#include <tuple>

#include "absl/strings/str_replace.h"
#include "kernels/batch.h"
#include "runtime/constraint/compiler.h"
#include "tests/runtime/chat/tool_model.h"

namespace weft {
namespace {

using Mode = ToolChoice::Mode;

int32_t Eos() { return *ToolModel::tokenizer().eos_id(); }

MatcherSource Compile(const ReplyPlan& plan, std::optional<Pattern> answer = std::nullopt) {
  static const ConstraintCompiler compiler(ToolModel::tokenizer(), ToolModel::tokenizer().size());
  return compiler.Compile(ReplyPattern(plan, std::move(answer)).value(), std::vector{Eos()})
      .value();
}

testing::AssertionResult Allows(const MatcherSource& source, const std::string& reply) {
  const std::unique_ptr<Matcher> matcher = source();
  std::string taken;
  for (const int32_t token : ToolModel::Tokens(reply + "<|im_end|>")) {
    taken += ToolModel::tokenizer().TokenBytes(token);
    if (!matcher->Accept(token)) return testing::AssertionFailure() << "it stops at " << taken;
  }
  return testing::AssertionSuccess() << "it allows " << reply;
}

std::vector<int32_t> RandomReply(Matcher& matcher, std::mt19937& random) {
  std::vector<int32_t> reply;
  std::vector<uint32_t> mask(MaskWords(ToolModel::tokenizer().size()));
  while (reply.size() < 20000) {
    matcher.FillMask(mask);
    std::vector<int32_t> allowed;
    for (int32_t token = 0; token < ToolModel::tokenizer().size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0) allowed.push_back(token);
    }
    if (allowed.empty()) break;
    const int32_t token = allowed[random() % allowed.size()];
    if (token == Eos()) return reply;
    EXPECT_TRUE(matcher.Accept(token));
    reply.push_back(token);
  }
  ADD_FAILURE() << "this does not end: " << ToolModel::tokenizer().Decode(reply, false);
  return {};
}

std::vector<std::string> OwnTemplates() {
  std::vector<std::string> names = ExpectedTools()["templates"].names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with("samples/"); });
  return names;
}

class EverySyntax : public testing::TestWithParam<std::string> {
 protected:
  const ToolModel model_{GetParam()};
};

TEST_P(EverySyntax, AllowsWhatItsTemplateWrites) {
  // Qwen's templates print these as Python does, where the grammar asks for JSON.
  const std::string reply =
      absl::StrReplaceAll(TextOf(ExpectedTools()["templates"][GetParam()]["reply"]),
                          {{"True", "true"}, {"None", "null"}});
  const MatcherSource source = Compile(model_.Plan(Asking()).value());
  EXPECT_TRUE(Allows(source, reply));
  EXPECT_TRUE(Allows(source, "No call, a < b and [c]."));
  EXPECT_FALSE(Allows(source, absl::StrReplaceAll(reply, {{"-2", "two"}})));
}

TEST_P(EverySyntax, WhateverItAllowsParsesToCallsThatFit) {
  Chat chat = Asking();
  chat.tool_choice.mode = Mode::kRequired;
  chat.tools[0].parameters = R"({"type": "object", "required": ["a", "b", "c"], "properties": {
      "a": {"type": "string", "enum": ["1", "x y"]},
      "b": {"type": "integer", "minimum": 1, "maximum": 9},
      "c": {"type": "array", "items": {"enum": ["z"]}, "maxItems": 1},
      "d": {"type": "boolean"}}, "additionalProperties": false})";
  ReplyPlan plan = model_.Plan(chat).value();
  // Random reasoning would never end.
  plan.reasoning_open = plan.reasoning_close = {};
  plan.starts_in_reasoning = false;
  const MatcherSource source = Compile(plan);
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    const std::vector<int32_t> reply = RandomReply(*source(), random);
    SCOPED_TRACE(ToolModel::tokenizer().Decode(reply, false));
    const ReplyEvents events = Parse(plan, reply);
    EXPECT_EQ(events.text(), "");
    ASSERT_FALSE(events.calls().empty());
    for (const ToolCall& call : events.calls()) {
      const char* fits = R"re(\{"a":"(1|x y)","b":[1-9],"c":\[("z")?\](,"d":(true|false))?\})re";
      EXPECT_THAT(Compact(call.arguments),
                  testing::MatchesRegex(call.name == "run" ? fits : R"(\{\})"));
    }
  }
}

TEST(ReplyPattern, ATaggedStringHasNoPaddingToChangeItsLength) {
  Chat chat = Asking();
  chat.tools[0].strict = true;
  chat.tools[0].parameters = R"({"type": "object", "required": ["a"], "additionalProperties": false,
      "properties": {"a": {"type": "string", "minLength": 2, "maxLength": 2}}})";
  for (const auto& [name, before, after] :
       {std::tuple{"qwen_coder", "<tool_call>\n<function=run>\n<parameter=a>",
                   "</parameter>\n</function>\n</tool_call>"},
        {"glm", "<tool_call>run<arg_key>a</arg_key><arg_value>", "</arg_value></tool_call>"}}) {
    const ReplyPlan plan = ToolModel(name).Plan(chat).value();
    const MatcherSource source = Compile(plan);
    // Every text of up to five of these characters.
    std::vector<std::string> values = {""};
    for (size_t index = 0; values[index].size() < 5; ++index) {
      for (const char last : {'x', ' ', '\n'}) values.push_back(values[index] + last);
    }
    int allowed = 0;
    for (const std::string& value : values) {
      const std::string reply = before + value + after;
      if (!Allows(source, reply)) continue;
      ++allowed;
      const std::string arguments = Parse(plan, ToolModel::Tokens(reply)).calls().at(0).arguments;
      EXPECT_THAT(arguments, testing::MatchesRegex(R"(\{"a":"(x| |\\n){2}"\})")) << reply;
    }
    EXPECT_EQ(allowed, 3 * 3) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(, EverySyntax, testing::ValuesIn(OwnTemplates()),
                         [](const auto& test) { return test.param; });

TEST(ReplyPattern, FollowsChannels) {
  const ToolModel model("harmony");
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const std::string call =
      "<|channel|>commentary to=functions.run_clock <|constrain|>json<|message|>";
  const MatcherSource free = Compile(model.Plan(Asking()).value());
  const MatcherSource digits =
      Compile(model.Plan(Asking(), true).value(), Pattern{Pattern::Regex{"[0-9]+"}});
  for (const MatcherSource& source : {free, digits}) {
    EXPECT_TRUE(Allows(source, thought + "<|channel|>final<|message|>12"));
    EXPECT_TRUE(Allows(source, thought + call + "{}"));
    EXPECT_FALSE(Allows(source, thought + call + "12"));
  }
  EXPECT_FALSE(Allows(digits, thought + "<|channel|>final<|message|>So."));
}

// One syntax whose markers are text, and one whose markers are special tokens.
struct Words {
  const char* name;
  std::string open_thought, close_thought, newlines, run, clock;
};

class EveryChoice : public testing::TestWithParam<Words> {
 protected:
  MatcherSource Compiled(std::optional<Pattern> answer = std::nullopt) const {
    const ReplyPlan plan = ToolModel(words_.name).Plan(chat_, answer.has_value()).value();
    return Compile(plan, std::move(answer));
  }

  const Words& words_ = GetParam();
  const std::string thought_ = words_.open_thought + "Is 1 < 2?" + words_.close_thought;
  Chat chat_ = Asking();
};

TEST_P(EveryChoice, AutoHoldsACallToItsSyntax) {
  const MatcherSource source = Compiled();
  EXPECT_TRUE(Allows(source, thought_ + "So." + words_.run + words_.clock));
  EXPECT_FALSE(Allows(source, absl::StrReplaceAll(words_.run, {{"run", "walk"}})));
  EXPECT_FALSE(Allows(source, absl::StrReplaceAll(words_.run, {{R"("code": "a")", ""}})));
  EXPECT_FALSE(Allows(source, words_.run + Repeat("\n", 9)));
}

TEST_P(EveryChoice, NoneAllowsNoCall) {
  chat_.tool_choice.mode = Mode::kNone;
  EXPECT_TRUE(Allows(Compiled(), thought_ + "So."));
  EXPECT_FALSE(Allows(Compiled(), words_.run));
}

TEST_P(EveryChoice, RequiredAllowsOnlyTheNamedToolsAfterReasoning) {
  chat_.tool_choice = {Mode::kRequired, {"run_clock"}};
  const MatcherSource source = Compiled();
  EXPECT_TRUE(Allows(source, words_.clock + words_.clock));
  EXPECT_TRUE(Allows(source, thought_ + words_.clock));
  EXPECT_TRUE(Allows(source, words_.open_thought + "Hm." + words_.clock));
  EXPECT_FALSE(Allows(source, words_.run));
  EXPECT_FALSE(Allows(source, thought_ + "So."));
}

TEST_P(EveryChoice, CallsNeedNotBeParallel) {
  chat_.parallel_tool_calls = false;
  EXPECT_TRUE(Allows(Compiled(), words_.clock));
  EXPECT_FALSE(Allows(Compiled(), words_.clock + words_.clock));
}

TEST_P(EveryChoice, AConstraintLeavesCallsOrAnAnswerThatFits) {
  const MatcherSource source = Compiled(Pattern{Pattern::Regex{"[0-9]+"}});
  EXPECT_TRUE(Allows(source, "12"));
  EXPECT_TRUE(Allows(source, thought_ + words_.newlines + "12"));
  EXPECT_TRUE(Allows(source, thought_ + words_.run));
  EXPECT_FALSE(Allows(source, thought_ + "So."));
  EXPECT_FALSE(Allows(source, thought_ + "So." + words_.close_thought + "12"));
  EXPECT_FALSE(Allows(source, words_.open_thought + "12"));
  EXPECT_FALSE(Allows(source, "12" + words_.run));
}

TEST_P(EveryChoice, AnAnswerKeepsTheNewlineThatItsConstraintAsksFor) {
  const ReplyPlan plan = ToolModel(words_.name).Plan(chat_, true).value();
  for (const Pattern& answer : {Pattern{Pattern::Regex{"\\n1"}}, Pattern{Pattern::Text{"\n1"}}}) {
    const MatcherSource source = Compile(plan, answer);
    int allowed = 0;
    for (int count = 0; count < 5; ++count) {
      const std::string reply = thought_ + Repeat("\n", count) + "1";
      if (!Allows(source, reply)) continue;
      ++allowed;
      EXPECT_EQ(Parse(plan, ToolModel::Tokens(reply)).text(), "\n1");
    }
    EXPECT_EQ(allowed, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , EveryChoice,
    testing::Values(Words{"hermes", "<think>", "</think>", "\n\n",
                          R"(<tool_call>{"name": "run", "arguments": {"code": "a"}}</tool_call>)",
                          R"(<tool_call>{"name": "run_clock", "arguments": {}}</tool_call>)"},
                    Words{"mistral_parts", "[THINK]", "[/THINK]", "",
                          R"([TOOL_CALLS]run[ARGS]{"code": "a"})",
                          "[TOOL_CALLS]run_clock[ARGS]{}"}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft
