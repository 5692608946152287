// Masks, guesses and the patterns that are not schemas.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>
#include <string>

#include "runtime/base/json_tree.h"
#include "tests/runtime/constraint/judge.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using testing::HasSubstr;

// A random walk through the masks. Gives nothing if it has not ended in time.
std::optional<std::string> Wander(const MatcherSource& source, Random& random) {
  const Judge& judge = Judge::Shared();
  const std::unique_ptr<Matcher> matcher = source();
  std::vector<int32_t> tokens;
  while (tokens.size() < 200) {
    const std::vector<int32_t> allowed = judge.Allowed(*matcher);
    if (allowed.empty())
      return ADD_FAILURE() << "stuck after " << judge.Decode(tokens), std::nullopt;
    const int32_t token = allowed[random.Below(allowed.size())];
    if (token == judge.stop()) return judge.Decode(tokens);
    // Guessing and taking back must leave no trace.
    matcher->ForcedTokens(4);
    EXPECT_TRUE(matcher->Accept(token));
    matcher->Rollback(1);
    EXPECT_EQ(judge.Allowed(*matcher), allowed);
    EXPECT_TRUE(matcher->Accept(token));
    tokens.push_back(token);
  }
  return std::nullopt;
}

TEST(MatcherTest, WritesOnlyWhatARegularExpressionMatches) {
  Random random(1);
  for (const std::string pattern : {R"(\d{2,4}-[a-f]+)", R"(^(yes|no|)$)", R"([\^a]\^[\]\-"\\]{3})",
                                    R"([\t0-9]{4}\.(?:ab){1,2}?)"}) {
    const auto source = Judge::Shared().Compile({Pattern::Regex{pattern, "regex"}});
    ASSERT_TRUE(source.ok()) << source.status();
    for (int walk = 0; walk < 10; ++walk) {
      const std::string text = Wander(*source, random).value();
      EXPECT_TRUE(std::regex_match(text, std::regex(pattern))) << text << " for " << pattern;
    }
  }
}

TEST(MatcherTest, WritesOnlyValidJson) {
  Random random(2);
  const MatcherSource source = *Judge::Shared().Compile(SchemaPattern(
      R"({"type":"array","minItems":1,"maxItems":3,"items":{"anyOf":[{"type":"string","maxLength":4},
          {"type":"string","pattern":"^.[^a]é\\s$"},{"type":"number","minimum":-1,"maximum":2.5}]}})"));
  for (int walk = 0; walk < 20; ++walk) {
    const std::string text = Wander(source, random).value();
    EXPECT_TRUE(ParseJson(text, JsonDialect::kStrict).ok()) << text;
  }
}

TEST(MatcherTest, GuessesOnlySomeOfATextThatNeverEnds) {
  const Judge& judge = Judge::Shared();
  const MatcherSource source =
      *judge.Compile({Pattern::Grammar{R"(root ::= "a" root)", "grammar"}});
  EXPECT_EQ(source()->ForcedTokens(4).size(), 4);
}

TEST(MatcherTest, RefusesWhatXGrammarWouldGetWrong) {
  const std::string deep = std::string(50000, '(') + "a" + std::string(50000, ')');
  const auto refusal = [](const Pattern& pattern) {
    return std::string(Judge::Shared().Compile(pattern).status().message());
  };
  EXPECT_THAT(refusal({Pattern::Grammar{"root ::= Regex (\"" + deep + "\")", "grammar"}}),
              HasSubstr("not GBNF"));
  EXPECT_THAT(refusal({Pattern::Grammar{"start: /" + deep + "/", "grammar"}}),
              HasSubstr("cannot be compiled"));
  EXPECT_THAT(refusal({Pattern::Regex{R"(\ud83d\ude00)", "regex"}}), HasSubstr("surrogate"));
  // This one would take gigabytes.
  std::string options = "root ::=";
  while (options.size() < 100000) options += R"( "a"?)";
  EXPECT_EQ(refusal({Pattern::Grammar{options, "grammar"}}),
            "grammar cannot be compiled: its grammar is too large");
}

TEST(MatcherTest, FollowsAGrammar) {
  const Judge& judge = Judge::Shared();
  const auto source =
      judge.Compile({Pattern::Grammar{"root ::= \"(\" root \")\" | [0-9]+", "grammar"}});
  ASSERT_TRUE(source.ok()) << source.status();
  EXPECT_TRUE(judge.Accepts(*source, "((12))"));
  EXPECT_FALSE(judge.Accepts(*source, "((12)"));
  EXPECT_THAT(
      std::string(
          judge.Compile({Pattern::Grammar{"root ::= other", "grammar"}}).status().message()),
      testing::AllOf(HasSubstr("grammar cannot be compiled"), HasSubstr("other")));
}

TEST(MatcherTest, GuessesTheKeysThatMustFollow) {
  const Judge& judge = Judge::Shared();
  const MatcherSource source = *judge.Compile(SchemaPattern(
      R"({"type":"object","required":["name","age"],
          "properties":{"name":{"type":"string"},"age":{"type":"integer"}}})"));
  const auto guess_after = [&](const std::string& text) {
    const std::unique_ptr<Matcher> matcher = source();
    for (const int32_t token : judge.Encode(text)) EXPECT_TRUE(matcher->Accept(token));
    return judge.Decode(matcher->ForcedTokens(30));
  };
  EXPECT_EQ(guess_after(""), R"({"name": ")");
  EXPECT_EQ(guess_after(R"({"name": "a",)"), R"( "age":)");
  EXPECT_EQ(guess_after(R"({"name":"a",)"), R"("age":)");
  EXPECT_EQ(guess_after(R"({"name": "a,)"), "");
}

}  // namespace
}  // namespace weft
