// Chats with a checkpoint whose tokenizer has no template.

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tests/runtime/chat/tool_model.h"

namespace weft {
namespace {

class FallbackTemplate : public testing::Test {
 protected:
  std::unique_ptr<ChatTemplate> Load() {
    return ChatTemplate::Load(folder_.path(), std::nullopt).value();
  }

  std::string Rendered() { return Load()->Render({{{"user", "a"}}}, 0).value().bytes(); }

  void UseTekken(const std::string& version) {
    folder_.CopyFrom(TextFixture("forms/tekken"));
    folder_.Patch("tekken.json", R"({"config": {"version": ")" + version + "\"}}");
  }

  ScratchFolder folder_;
};

TEST_F(FallbackTemplate, TekkenChatsAreThoseOfMistralsLibrary) {
  const auto tokenizer = FixtureTokenizer("tekken");
  const JsonField expected = JsonField::Load(TextFixture("expected_tekken_chats.json")).value();
  ASSERT_GT(expected["chats"].size(), 0);
  for (const JsonField& recorded : expected["chats"].items()) {
    Chat chat = ChatOf(recorded["chat"]);
    recorded["continue"].Read(chat.continue_final_message);
    for (const JsonField& digest : recorded["ids"].members()) {
      UseTekken(std::string(digest.name()));
      const auto ids = Load()->Encode(chat, 0, *tokenizer);
      ASSERT_TRUE(ids.ok()) << digest.path() << ": " << ids.status();
      EXPECT_EQ(Digest(absl::StrJoin(*ids, " ")), TextOf(digest))
          << digest.path() << ": " << tokenizer->Decode(*ids, false);
    }
  }
}

TEST_F(FallbackTemplate, TekkenRepliesHaveCallsAndMayReason) {
  for (const std::string version : {"v7", "v11", "v13"}) {
    UseTekken(version);
    const TemplateHabits habits = Load()->HabitsFor({});
    ASSERT_NE(habits.calls, nullptr) << version;
    EXPECT_EQ(habits.calls->syntaxes[0].open[0], "[TOOL_CALLS]");
    EXPECT_EQ(habits.needs_short_ids, version != "v13");
    ASSERT_NE(habits.reasoning, nullptr);
    EXPECT_EQ(habits.reasoning->open, "[THINK]");
  }
  folder_.CopyFrom(TextFixture("forms/tekken-old"));
  EXPECT_EQ(Load()->HabitsFor({}).reasoning, nullptr);
}

// Mistral's library refuses these, but clients send them.
TEST_F(FallbackTemplate, TekkenShowsEachResultOnceWhateverItsId) {
  UseTekken("v13");
  const Chat chat{{{"user", "a"},
                   {.role = "assistant", .tool_calls = {{"x", "f"}, {"x", "g"}}},
                   {.role = "tool", .content = "3"},
                   {.role = "tool", .content = "1", .tool_call_id = "x"},
                   {.role = "tool", .content = "2", .tool_call_id = "x"}}};
  EXPECT_EQ(Load()->Render(chat, 0).value().bytes(),
            "<s>[INST]a[/INST][TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{}</s>"
            "[TOOL_RESULTS]1[/TOOL_RESULTS][TOOL_RESULTS]2[/TOOL_RESULTS]"
            "[TOOL_RESULTS]3[/TOOL_RESULTS]");
}

TEST_F(FallbackTemplate, AnUnknownVersionOfTekkenHasNone) {
  UseTekken("v99");
  EXPECT_TRUE(IsRefusal(Load()->status(), "no chat template"));
}

TEST_F(FallbackTemplate, IsTakenOnlyForWantOfABetterOne) {
  UseTekken("v13");
  EXPECT_EQ(Rendered(), "<s>[INST]a[/INST]");
  for (const std::string file :
       {"processor_config.json", "chat_template.json", "tokenizer_config.json"}) {
    folder_.Write(file, R"({"chat_template": ")" + file + "\"}");
    EXPECT_EQ(Rendered(), file);
  }
}

TEST_F(FallbackTemplate, ABrokenOneSpoilsOnlyChats) {
  folder_.CopyFrom(TextFixture("forms/gemma3"));
  folder_.Write("chat_template.json", R"({"chat_template": 1})");
  EXPECT_TRUE(Tokenizer::Load(folder_.path()).ok());
  EXPECT_TRUE(IsRefusal(Load()->status(), "chat_template.json: chat_template is 1"));
}

}  // namespace
}  // namespace weft
