#include "runtime/chat/chat_template.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "runtime/base/files.h"
#include "runtime/chat/jinja/template.h"
#include "runtime/chat/template_variables.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/text/fixtures.h"

namespace weft {
namespace {

using jinja::Dict;
using jinja::Value;

const JsonField& Expected() {
  static const JsonField expected = JsonField::Load(TextFixture("expected_templates.json")).value();
  return expected;
}

int64_t ExpectedTime() { return Expected()["time"].Required<int64_t>(); }

Dict Variables(const std::string& json) {
  return ReadTemplateVariables(JsonField::Parse(json, "the variables").value());
}

absl::StatusOr<MarkedText> Render(const std::string& source, const Dict& variables = {}) {
  const absl::StatusOr<jinja::Template> compiled = jinja::Template::Compile(source);
  if (!compiled.ok()) return compiled.status();
  return compiled->Render(variables, ExpectedTime());
}

std::string Outcome(const absl::StatusOr<MarkedText>& text) {
  return text.ok() ? text->bytes() : text.status().ToString();
}

TEST(Jinja, SnippetsRenderAsInTransformers) {
  const Dict variables = Variables(TextOf(Expected()["snippet_variables"]));
  ASSERT_GT(Expected()["snippets"].size(), 0);
  for (const JsonField& snippet : Expected()["snippets"].items()) {
    const std::string source = TextOf(snippet.item(0));
    const absl::StatusOr<MarkedText> text = Render(source, variables);
    if (snippet.item(1).is_null()) {
      EXPECT_TRUE(IsRefusal(text.status(), "(line 1)")) << source;
    } else {
      EXPECT_EQ(Outcome(text), TextOf(snippet.item(1))) << source;
    }
  }
}

TEST(Jinja, VariablesKeepTheirOrderAndTheirKinds) {
  const std::string object =
      R"({"z": [1.0, -1, 9223372036854775807, 1e+19], "a": {"y": null, "b": "1"}})";
  EXPECT_EQ(Outcome(Render("{{ x | tojson }}", Variables(R"({"x": )" + object + "}"))), object);
  const std::string deepest = Repeat("[", 63) + Repeat("]", 63);
  EXPECT_EQ(Outcome(Render("{{ x }}", Variables(R"({"x": )" + deepest + "}"))), deepest);
}

TEST(Jinja, VariablesAreBounded) {
  const std::string text = R"({"kwargs": {"x": [)" + Repeat("null,", 1'000'000) + "0]}}";
  const JsonField body = JsonField::Parse(text, "the body").value();
  ReadTemplateVariables(body["kwargs"]);
  EXPECT_TRUE(IsRefusal(body.status(), "kwargs holds more than 1000000 values"));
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
      {"{{ ('{0:60000}' * 9999).format('a') }}", "a text of over"},
      {grow("'&'", "ns.x.replace('&', '&' * 99) | forceescape", 50), "a text of over"},
      {"{{ 10 ** 19 }}", "64 bits"},
  };
  for (const auto& [source, words] : cases) {
    EXPECT_TRUE(IsRefusal(Render(source).status(), words)) << source.substr(0, 200);
  }
}

// Messages with calls go to the interpreter as they are, even where the template then fails.
absl::StatusOr<MarkedText> RenderCase(const std::filesystem::path& file,
                                      const ChatTemplate& chat_template, const JsonField& test) {
  Chat chat{.variables = Variables(TextOf(test["variables"])),
            .continue_final_message = test["continue"].Required<bool>()};
  const std::string object = R"({"messages": )" + TextOf(test["messages"]) + "}";
  for (const JsonField& message :
       JsonField::Parse(object, "the case").value()["messages"].items()) {
    if (message["tool_calls"].is_set()) {
      Dict variables = Variables(object);
      for (const auto& [name, value] : chat.variables.entries()) variables.Set(name, value);
      variables.Set("add_generation_prompt", Value::Bool(true));
      variables.Set("bos_token", Value::String("<s>"));
      variables.Set("eos_token", Value::String("</s>"));
      return Render(ReadFile(file).value(), variables);
    }
    chat.messages.push_back({TextOf(message["role"]), TextOf(message["content"])});
    message["name"].Read(chat.messages.back().name);
    message["reasoning_content"].Read(chat.messages.back().reasoning);
  }
  return chat_template.Render(chat, ExpectedTime());
}

void ExpectRenderingsOfTransformers(const std::string& folder) {
  int templates = 0;
  for (const JsonField& entry : Expected()["renderings"].members()) {
    if (!entry.name().starts_with(folder)) continue;
    ++templates;
    const std::filesystem::path file = Locate(entry.name()).value();
    const auto loaded = ChatTemplate::Load(TextFixture("forms/llama2"), file);
    ASSERT_TRUE(loaded.ok()) << loaded.status();
    std::istringstream digests(TextOf(entry));
    for (const JsonField& test : Expected()["chats"].items()) {
      std::string digest;
      digests >> digest;
      const absl::StatusOr<MarkedText> text = RenderCase(file, **loaded, test);
      EXPECT_EQ(text.ok() ? Digest(text->bytes()) : "error", digest)
          << file << " with " << test.path() << " gave " << Outcome(text);
    }
  }
  EXPECT_GT(templates, 0);
}

TEST(ChatTemplate, FixturesRenderAsInTransformers) { ExpectRenderingsOfTransformers("tests/"); }

TEST(ChatTemplate, SamplesRenderAsInTransformers) {
  if (!Samples()) GTEST_SKIP() << "WEFT_TEST_SAMPLES is not set";
  ExpectRenderingsOfTransformers("samples/");
}

TEST(ChatTemplate, BosIsNotDoubled) {
  const auto chat_template =
      ChatTemplate::Load(TextFixture("forms/llama2"), TextFixture("templates/inst.jinja"));
  const Chat chat{{{"user", "Hi"}}};
  ASSERT_EQ(Outcome(chat_template.value()->Render(chat, 0)), "<s>[INST] Hi [/INST]");
  const auto tokenizer = FixtureTokenizer("llama2");
  const int32_t bos = tokenizer->Encode("", true).value().at(0);
  EXPECT_EQ(std::ranges::count((*chat_template)->Encode(chat, 0, *tokenizer).value(), bos), 1);
}

class ChatTemplateFolder : public testing::Test {
 protected:
  absl::StatusOr<MarkedText> Rendered(int64_t time = 0) {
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
  chat_.variables = Variables(R"({"tools": []})");
  EXPECT_EQ(Outcome(Rendered()), "tools");
  folder_.Write("chat_template.jinja", "file");
  EXPECT_EQ(Outcome(Rendered()), "file");
  std::filesystem::create_directory(folder_.path() / "additional_chat_templates");
  folder_.Write("additional_chat_templates/tool_use.jinja", "more");
  EXPECT_EQ(Outcome(Rendered()), "more");
}

TEST_F(ChatTemplateFolder, TheDigestIsOfWhatWasUsed) {
  std::filesystem::create_directory(folder_.path() / "additional_chat_templates");
  std::set<uint64_t> digests;
  for (const auto& [file, text] : std::vector<std::pair<std::string, std::string>>{
           {"tokenizer_config.json", R"({"chat_template": "a"})"},
           {"tokenizer_config.json", R"({"chat_template": "a", "eos_token": "b"})"},
           {"chat_template.jinja", "c"},
           {"additional_chat_templates/tool_use.jinja", "d"},
           {"additional_chat_templates/tool_use.jinja", "e"},
           {"additional_chat_templates/default.jinja", "f"}}) {
    folder_.Write(file, text);
    const uint64_t digest = ChatTemplate::Load(folder_.path(), std::nullopt).value()->digest();
    EXPECT_TRUE(digests.insert(digest).second) << file << ": " << text;
  }
}

TEST_F(ChatTemplateFolder, ReadsAFileAsWindowsSavesIt) {
  folder_.Write("chat_template.jinja", "\xEF\xBB\xBF{{ 1 }}\r\n2\r\n");
  EXPECT_EQ(Outcome(Rendered()), "1\n2");
  folder_.Write("chat_template.jinja", std::string("\xFF\xFEx\0", 4));
  EXPECT_TRUE(IsRefusal(Rendered().status(), "it is UTF-16"));
}

TEST_F(ChatTemplateFolder, ReasoningEffortAlsoSwitchesThinking) {
  folder_.Write("chat_template.jinja", "{{ reasoning_effort }},{{ enable_thinking }}");
  EXPECT_EQ(Outcome(Rendered()), ",");
  chat_.reasoning_effort = "low";
  EXPECT_EQ(Outcome(Rendered()), "low,True");
  chat_.reasoning_effort = "none";
  EXPECT_EQ(Outcome(Rendered()), "none,False");
  chat_.variables = Variables(R"({"enable_thinking": true, "reasoning_effort": "high"})");
  EXPECT_EQ(Outcome(Rendered()), "none,True");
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
      {R"({"why": "roles must alternate"})", "refused by the chat template: roles must alternate"},
      {R"({"messages": []})", "cannot set messages"},
  };
  for (const auto& [variables, words] : cases) {
    chat_.variables = Variables(variables);
    EXPECT_TRUE(IsRefusal(Rendered().status(), words));
    EXPECT_TRUE(FieldError::Of(Rendered().status()).has_value()) << words;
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
