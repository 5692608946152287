#include "server/openai/custom_input.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <variant>

#include "runtime/base/json_tree.h"

namespace weft::openai {
namespace {

std::string InputOf(std::string_view arguments) { return CustomInputReader().Read(arguments); }

TEST(CustomInputTest, GivesWhatAJsonParserDoesWhereverThePiecesAreCut) {
  for (
      const std::string_view arguments :
      {R"({"input":"a \"b\" \\u0041 \/\b\f\n\r\t é \u00e9\u0000 \ud83d\uDE00 {[:,"})",
       R"({"a": "input", "b": {"input": "no"}, "c": ["\"", 1], "\u0069nput" : "yes", "d": "no"})"}) {
    const JsonNode parsed = ParseJson(arguments, JsonDialect::kStrict).value();
    const JsonNode& input = std::get<JsonNode::Object>(parsed.value).Find("input")->node;
    for (size_t cut = 0; cut <= arguments.size(); ++cut) {
      CustomInputReader reader;
      const std::string first = reader.Read(arguments.substr(0, cut));
      EXPECT_EQ(first + reader.Read(arguments.substr(cut)), std::get<std::string>(input.value));
    }
  }
}

TEST(CustomInputTest, KeepsWhatCameBeforeTheCallWasCutShort) {
  EXPECT_EQ(InputOf(R"({"inp)"), "");
  EXPECT_EQ(InputOf(R"({"input": "a\nb)"), "a\nb");
  EXPECT_EQ(InputOf(R"({"input": "a\u00)"), "a");
  EXPECT_EQ(InputOf(R"({"input": "a\ud83d)"), "a");
}

TEST(CustomInputTest, ReplacesHalfOfASurrogatePair) {
  EXPECT_EQ(InputOf(R"({"input": "\ud83dx\ude00\ud83d\n\ud83d"})"), "\uFFFDx\uFFFD\uFFFD\n\uFFFD");
}

}  // namespace
}  // namespace weft::openai
