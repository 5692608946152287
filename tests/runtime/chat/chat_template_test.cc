#include "runtime/chat/chat_template.h"

#include <algorithm>
#include <sstream>

#include "nlohmann/json.hpp"
#include "runtime/base/files.h"
#include "runtime/chat/jinja/template.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/text/fixtures.h"

namespace weft {
namespace {

using jinja::Dict;
using jinja::Value;

const nlohmann::json& Expected() {
  static const nlohmann::json expected =
      ReadJsonObject(TextFixture("expected_templates.json")).value();
  return expected;
}

absl::StatusOr<std::string> Render(const std::string& source, const Dict& variables = {}) {
  const absl::StatusOr<jinja::Template> compiled = jinja::Template::Compile(source);
  if (!compiled.ok()) return compiled.status();
  return compiled->Render(variables, Expected().at("time"));
}

std::string Outcome(const absl::StatusOr<std::string>& text) {
  return text.ok() ? *text : text.status().ToString();
}

TEST(Jinja, SnippetsRenderAsInTransformers) {
  const Dict variables =
      jinja::ParseVariables(Expected().at("snippet_variables").get<std::string>()).value();
  for (const nlohmann::json& snippet : Expected().at("snippets")) {
    const std::string source = snippet[0];
    const absl::StatusOr<std::string> text = Render(source, variables);
    if (snippet[1].is_null()) {
      EXPECT_TRUE(IsRefusal(text.status(), "(line 1)")) << source;
    } else {
      EXPECT_EQ(Outcome(text), snippet[1].get<std::string>()) << source;
    }
  }
}

TEST(Jinja, ErrorsNameTheCauseAndTheLine) {
  EXPECT_TRUE(IsRefusal(Render("a\n{#\n#}{{ 1 + }}").status(), "an expression, not '}}' (line 3)"));
  EXPECT_TRUE(IsRefusal(Render("\n{{ user.name }}").status(), "'user' is undefined (line 2)"));
  EXPECT_TRUE(IsRefusal(Render("{{ 1 | wordwrap }}").status(), "'wordwrap' is not supported"));
  EXPECT_LT(Render("{{ raise_exception('é' * 9999) }}").status().message().size(), 600);
}

TEST(Jinja, IsBounded) {
  const auto grow = [](const std::string& first, const std::string& next, int times) {
    return "{% set ns = namespace(x=" + first + ") %}{% for i in range(" + std::to_string(times) +
           ") %}{% set ns.x = " + next + " %}{% endfor %}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
       "steps"},
      {grow("1", "[ns.x, ns.x]", 50) + "{{ ns.x }}", "steps"},
      {grow("'a'", "ns.x + ns.x", 50), "a text of over"},
      {"{% set a = 'a' * 99999 %}{% for i in range(999) %}{{ a }}{% endfor %}", "a text of over"},
      {grow("[1]", "ns.x + ns.x", 50), "MiB of data"},
      {"{{ [1] * 10 ** 18 }}", "MiB of data"},
      {"{{ '' * 10 ** 18 }}", "steps"},
      {grow("1", "[ns.x]", 99), "nests over"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests over"},
      {"{{ " + Repeat("(", 9999) + "}}", "nests over"},
      {"{{ " + Repeat("not ", 9999) + "}}", "nests over"},
      {Repeat("{% if 1 %}", 9999), "nests over"},
      {"{{ 1" + Repeat("+1", 9999) + " }}", "too long"},
      {"{{ 10 ** 19 }}", "64 bits"},
  };
  for (const auto& [source, words] : cases) {
    EXPECT_TRUE(IsRefusal(Render(source).status(), words)) << source.substr(0, 200);
  }
}

// A Chat has no room for tool calls, so messages with those go to the interpreter directly.
absl::StatusOr<std::string> RenderCase(const ChatTemplate& chat_template,
                                       const nlohmann::json& test) {
  Chat chat{.template_variables = test.at("variables"),
            .continue_final_message = test.at("continue")};
  const Dict wrapper =
      jinja::ParseVariables("{\"\":" + test.at("messages").get<std::string>() + "}").value();
  const Value& messages = *wrapper.Find("");
  for (const Value& message : messages.items()) {
    const Dict& fields = message.dict();
    if (fields.entries().size() > 2) {
      Dict variables = jinja::ParseVariables(chat.template_variables).value();
      variables.Set("messages", messages);
      variables.Set("add_generation_prompt", Value::Bool(true));
      variables.Set("bos_token", Value::String("<s>"));
      variables.Set("eos_token", Value::String("</s>"));
      return Render(chat_template.source(), variables);
    }
    chat.messages.push_back({fields.Find("role")->text(), fields.Find("content")->text()});
  }
  return chat_template.Render(chat, Expected().at("time"));
}

void ExpectRenderingsOfTransformers(const std::string& folder) {
  int templates = 0;
  for (const auto& entry : Expected().at("renderings").items()) {
    if (!entry.key().starts_with(folder)) continue;
    ++templates;
    const auto loaded = ChatTemplate::Load(TextFixture("forms/llama2"), entry.key());
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    std::istringstream digests(entry.value().get<std::string>());
    for (const nlohmann::json& test : Expected().at("chats")) {
      std::string digest;
      digests >> digest;
      const absl::StatusOr<std::string> text = RenderCase(**loaded, test);
      EXPECT_EQ(text.ok() ? Digest(*text) : "error", digest)
          << entry.key() << " with " << test.dump() << " gave " << Outcome(text);
    }
  }
  EXPECT_GT(templates, 0);
}

TEST(ChatTemplate, FixturesRenderAsInTransformers) { ExpectRenderingsOfTransformers("tests/"); }

TEST(ChatTemplate, SamplesRenderAsInTransformers) {
  const std::string folder = "../shared/samples/chat-templates";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "there is no " << folder;
  ExpectRenderingsOfTransformers(folder);
}

TEST(ChatTemplate, BosIsNotDoubled) {
  const auto chat_template =
      ChatTemplate::Load(TextFixture("forms/llama2"), TextFixture("templates/inst.jinja"));
  const std::string text = chat_template.value()->Render({{{"user", "Hi"}}}, 0).value();
  ASSERT_EQ(text, "<s>[INST] Hi [/INST]");
  const auto tokenizer = FixtureTokenizer("llama2");
  const int32_t bos = tokenizer->Encode("", true).value().at(0);
  EXPECT_EQ(std::ranges::count(tokenizer->Encode(text, false).value(), bos), 1);
}

class ChatTemplateFolder : public testing::Test {
 protected:
  absl::StatusOr<std::string> Rendered(int64_t time = 0) {
    return ChatTemplate::Load(folder_.path(), std::nullopt).value()->Render(chat_, time);
  }

  ScratchFolder folder_;
  Chat chat_{{{"user", "{{ 1 + 1 }}"}}};
};

TEST_F(ChatTemplateFolder, TakesTheTemplateThatTransformersTakes) {
  EXPECT_TRUE(IsRefusal(Rendered().status(), "no chat template; send text, or start the server"));
  folder_.Write("tokenizer_config.json", R"({"eos_token": {"content": "<end>"},
                "chat_template": "{{ messages[0].content + eos_token }}"})");
  EXPECT_EQ(Outcome(Rendered()), "{{ 1 + 1 }}<end>");
  folder_.Patch("tokenizer_config.json", R"({"chat_template": [
                {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "none"}]})");
  EXPECT_EQ(Outcome(Rendered()), "none");
  chat_.template_variables = R"({"tools": []})";
  EXPECT_EQ(Outcome(Rendered()), "tools");
  folder_.Write("chat_template.jinja", "file");
  EXPECT_EQ(Outcome(Rendered()), "file");
}

TEST_F(ChatTemplateFolder, ABrokenTemplateStopsTheStartOnlyIfItWasAskedFor) {
  folder_.Write("chat_template.jinja", "{% if %}");
  EXPECT_TRUE(IsRefusal(Rendered().status(), "the model's chat template cannot be used"));
  EXPECT_TRUE(
      IsRefusal(ChatTemplate::Load(folder_.path(), folder_.path() / "chat_template.jinja").status(),
                "chat_template.jinja: expected an expression"));
  EXPECT_TRUE(absl::IsNotFound(ChatTemplate::Load(folder_.path(), "absent.jinja").status()));
}

TEST_F(ChatTemplateFolder, RefusesBadRequests) {
  folder_.Write("chat_template.jinja", "{{ raise_exception(why) if why }}{{ strftime_now('%Y') }}");
  EXPECT_EQ(Outcome(Rendered()), "1970");
  EXPECT_TRUE(IsRefusal(Rendered(INT64_MAX).status(), "template_time"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"why": "roles must alternate"})", "refuses this chat: roles must alternate"},
      {R"({"messages": []})", "cannot set messages"},
      {"[]", "must be a JSON object"},
      {"{} x", "not valid JSON"},
      {"{\"a\": \"\xFF\"}", "not valid JSON"},
      {"{\"a\": " + Repeat("[", 9999), "nests too deep"},
  };
  for (const auto& [variables, words] : cases) {
    chat_.template_variables = variables;
    EXPECT_TRUE(IsRefusal(Rendered().status(), words));
  }
  chat_ = {.messages = {{"user", "a"}}, .continue_final_message = true};
  EXPECT_TRUE(IsRefusal(Rendered().status(), "drops or rewrites"));
  chat_ = {{{"user", "a"}, {"user", "\xC3"}}};
  EXPECT_TRUE(IsRefusal(Rendered().status(), "chat.messages[1] is not valid UTF-8"));
  chat_ = {};
  EXPECT_TRUE(IsRefusal(Rendered().status(), "chat.messages is empty"));
}

}  // namespace
}  // namespace weft
