#include "runtime/chat/reply_parser.h"

#include <random>

#include "runtime/base/utf8.h"
#include "tests/runtime/chat/tool_model.h"

namespace weft {
namespace {

using Kind = ReplyEvent::Kind;

// Such as "reasoning(Hm.) text(Yes.) 0:run {}".
std::string Describe(const ReplyEvents& events) {
  std::string text;
  for (const ReplyEvent& event : events) {
    if (!text.empty()) text += ' ';
    if (event.kind == Kind::kReasoning) text += "reasoning(" + event.text + ")";
    if (event.kind == Kind::kText) text += "text(" + event.text + ")";
    if (event.kind == Kind::kCall) text += std::to_string(event.call) + ":" + event.text;
    if (event.kind == Kind::kArguments) text += event.text;
  }
  return text;
}

std::string Read(const std::string& name, const std::string& reply, const Chat& chat = Asking(),
                 bool answer_is_constrained = false) {
  const ReplyPlan plan = ToolModel(name).Plan(chat, answer_is_constrained).value();
  const std::vector<int32_t> tokens = ToolModel::Tokens(reply);
  const ReplyEvents events = Parse(plan, tokens);
  EXPECT_EQ(Parse(plan, tokens, tokens.size()), events) << "in one step";
  return Describe(events);
}

const std::string kClock =
    "<tool_call>\n{\"name\": \"run_clock\", \"arguments\": {}}\n</tool_call>";

TEST(ReplyParser, CountsCallsFromZeroAndGivesEachAnId) {
  EXPECT_EQ(Read("hermes", "So.\n\n" + kClock + "\n" + kClock + "\n"),
            "text(So.) 0:run_clock {} 1:run_clock {}");
  const auto calls =
      Parse(ToolModel("hermes").Plan(Asking()).value(), ToolModel::Tokens(kClock + kClock)).calls();
  EXPECT_EQ(calls.at(0).id.size(), 9);
  EXPECT_NE(calls.at(0).id, calls.at(1).id);
}

TEST(ReplyParser, ACallWithNoParametersHasAnEmptyObject) {
  EXPECT_EQ(Read("glm", "<tool_call>run_clock</tool_call>"), "0:run_clock {}");
  EXPECT_EQ(Read("qwen_coder", "<tool_call>\n<function=run>\n</function>\n</tool_call>"),
            "0:run {}");
  EXPECT_EQ(Read("pythonic", "[run_clock()]"), "0:run_clock {}");
}

TEST(ReplyParser, ACutCallStaysCut) {
  EXPECT_EQ(Read("hermes", "So.\n<tool_call>\n{\"name\": \"ru"), "text(So.)");
  EXPECT_EQ(Read("hermes", "<tool_call>\n{\"name\": \"run\", \"arguments\": {\"co"), "0:run {\"co");
  EXPECT_EQ(Read("glm", "<tool_call>run<arg_key>code</arg_key><arg_value>a"),
            R"(0:run {"code":"a)");
}

TEST(ReplyParser, HoldsBackOnlyWhatMayStartAMarker) {
  const ReplyPlan plan = ToolModel("hermes").Plan(Asking()).value();
  const auto so_far = [&](const std::string& reply) {
    return Describe(Parse(plan, ToolModel::Tokens(reply), 1, /*finishes=*/false));
  };
  EXPECT_EQ(so_far("<think>\na <"), "reasoning(a)");
  EXPECT_EQ(so_far("<think>\na < b"), "reasoning(a < b)");
  EXPECT_EQ(Read("hermes", "<think>\na </thin"), "reasoning(a </thin)");
  EXPECT_EQ(Read("hermes", "\n a <think> <tool_ \n"), "text(\n a <think> <tool_ \n)");
}

TEST(ReplyParser, FollowsAPromptThatOpensOrClosesReasoning) {
  EXPECT_EQ(Read("qwen_coder", "Hm.\n</think>\n\n  Yes."), "reasoning(Hm.) text(  Yes.)");
  const auto chat_template = ChatTemplate::Load("tests/fixtures/agent", std::nullopt).value();
  const Chat chat{.messages = {{"user", "Hi"}}, .reasoning_effort = "none"};
  const auto prompt = chat_template->Encode(chat, 0, ToolModel::tokenizer()).value();
  const auto plan =
      ReplyPlan::For(chat, chat_template->HabitsFor(chat), {&ToolModel::tokenizer(), prompt});
  EXPECT_EQ(Describe(Parse(*plan, ToolModel::Tokens("<think>a"))), "text(<think>a)");
}

TEST(ReplyParser, DropsOnlyTheTemplatesOwnNewlinesBeforeAnAnswer) {
  EXPECT_EQ(Read("hermes", "<think>a</think>\nb"), "reasoning(a) text(b)");
  EXPECT_EQ(Read("hermes", "<think>a</think>\n\n\nb"), "reasoning(a) text(\nb)");
  EXPECT_EQ(Read("mistral_parts", "[THINK]a[/THINK]\nb"), "reasoning(a) text(\nb)");
  EXPECT_EQ(Read("harmony", "<|channel|>final<|message|>\nb"), "text(\nb)");
  EXPECT_EQ(Read("hermes", "<think>a</think>\n\n\n", Asking(), true), "reasoning(a) text(\n)");
}

TEST(ReplyParser, ACallEndsTheReasoning) {
  EXPECT_EQ(Read("hermes", "<think>\nHm.\n" + kClock), "reasoning(Hm.) 0:run_clock {}");
}

TEST(ReplyParser, LeavesAContinuedMessageWhole) {
  const Chat chat{.messages = {{"user", "Hi"}, {"assistant", "A"}}, .continue_final_message = true};
  EXPECT_EQ(Read("hermes", "<think>a</think>\n", chat), "text(<think>a</think>\n)");
}

TEST(ReplyParser, DropsTheMarksAroundAnAnswer) {
  EXPECT_EQ(Read("granite", "<think>a</think><response>b</response>"), "reasoning(a) text(b)");
  EXPECT_EQ(Read("granite", "<response>b</response>"), "text(<response>b</response>)");
  const std::string next = "<|end|><|start|>assistant<|channel|>";
  EXPECT_EQ(Read("harmony", "<|channel|>analysis<|message|>a" + next + "final<|message|>b"),
            "reasoning(a) text(b)");
  EXPECT_EQ(Read("harmony", "<|channel|>commentary<|message|>b" + next +
                                "commentary to=functions.run <|constrain|>json<|message|>{}"),
            "text(b) 0:run {}");
}

TEST(ReplyParser, ReadsEachOfLlamasSyntaxes) {
  EXPECT_EQ(Read("llama", R"(<|python_tag|>{"name": "run", "parameters": {}})"), "0:run {}");
  EXPECT_EQ(Read("llama", R"({"type": "function", "name": "run", "parameters": {}})"), "0:run {}");
  EXPECT_EQ(Read("llama", R"(<function=run>{"a": 1}</function>)"), R"(0:run {"a": 1})");
  EXPECT_EQ(Read("llama", R"({"name": "Ann", "age": 3})"), R"(text({"name": "Ann", "age": 3}))");
  EXPECT_EQ(Read("pythonic", "[runs(1)] [run"), "text([runs(1)] [run)");
}

TEST(ReplyParser, TextThatSpellsASpecialTokenIsNoMarker) {
  std::vector<int32_t> tokens = ToolModel::Tokens("[TOOL_");
  for (const int32_t id : ToolModel::Tokens("CALLS]run[ARGS]{}")) tokens.push_back(id);
  EXPECT_EQ(Describe(Parse(ToolModel("mistral_ids").Plan(Asking()).value(), tokens)),
            "text([TOOL_CALLS]run{})");
}

TEST(ReplyParser, AConstrainedAnswerHoldsNoCall) {
  EXPECT_EQ(Read("glm", "a</think>\"<tool_call>run</tool_call>\"", Asking(), true),
            "reasoning(a) text(\"<tool_call>run</tool_call>\")");
  EXPECT_EQ(Read("hermes", kClock, Asking(), true), "0:run_clock {}");
}

TEST(ReplyParser, TaggedValuesTakeTheirTypesFromTheSchema) {
  const std::string optional = R"({"anyOf": [{"type": "string"}, {"type": "null"}]})";
  const std::string digits = Repeat("1", 50);
  const std::string cases[][3] = {
      {R"({"type": "string"})", "2", R"("2")"},
      {R"({"type": "string"})", "\n  a\n", R"("\n  a\n")"},
      {R"({"type": "string"})", "", R"("")"},
      {R"({"type": "number"})", digits, digits},
      {R"({"type": "boolean"})", "False", "false"},
      {R"({"type": "array"})", R"(["</parameter>"])", R"(["</parameter>"])"},
      {R"({"type": ["string", "integer"]})", "2.5", R"("2.5")"},
      {R"({"type": ["string", "array"]})", "[a]", R"("[a]")"},
      {R"({"enum": ["1", "2"]})", "1", R"("1")"},
      {R"({"enum": [" 1"]})", " 1", R"(" 1")"},
      {R"({"type": "string", "pattern": "^a $"})", "a ", R"("a ")"},
      {R"({"$ref": "#/$defs/a~1b"})", "true", R"("true")"},
      {R"({"$ref": "#/properties/x"})", "true", "true"},
      {optional, "None", "null"},
      {optional, "7", R"("7")"},
      {optional, digits, '"' + digits + '"'},
      {"{}", R"({"a": 1})", R"({"a": 1})"},
      {"{}", "word", R"("word")"}};
  for (const auto& [schema, value, json] : cases) {
    Chat chat = Asking();
    chat.tools[0].parameters =
        R"({"$defs": {"a/b": {"type": "string"}}, "properties": {"x": )" + schema + "}}";
    const std::string reply = "<tool_call>\n<function=run>\n<parameter=x>\n" + value +
                              "\n</parameter>\n</function>\n</tool_call>";
    EXPECT_EQ(Read("qwen_coder", reply, chat), R"(0:run {"x":)" + json + "}") << schema;
  }
}

TEST(ReplyParser, DamagedRepliesGiveOrderlyEventsUnderAnyGrouping) {
  std::mt19937 random(1);
  for (const JsonField& expected : ExpectedTools()["templates"].members()) {
    if (!expected["source"].is_set()) continue;
    const ReplyPlan plan = ToolModel(expected.name()).Plan(Asking()).value();
    const std::vector<int32_t> sound = ToolModel::Tokens(TextOf(expected["reply"]));
    for (int round = 0; round < 40; ++round) {
      std::vector<int32_t> tokens = sound;
      for (int count = 0; count < 3; ++count) {
        const auto at = tokens.begin() + random() % tokens.size();
        const auto from = sound.begin() + random() % (sound.size() - 20);
        tokens.insert(tokens.erase(at), from, from + random() % 20);
      }
      const ReplyEvents events = Parse(plan, tokens);
      ASSERT_EQ(Parse(plan, tokens, 2 + random() % 30), events) << expected.name();
      Kind before = Kind::kText;
      for (const ReplyEvent& event : events) {
        ASSERT_EQ(FindInvalidUtf8(event.text), std::nullopt);
        ASSERT_TRUE(event.kind != Kind::kArguments || before == Kind::kCall);
        before = event.kind;
      }
    }
  }
}

}  // namespace
}  // namespace weft
