// Schemas against instances that a validator has judged.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/constraint/schema_document.h"
#include "tests/runtime/constraint/judge.h"
#include "tests/support/samples.h"

namespace weft {
namespace {

using constraint::FlagOf;
using testing::HasSubstr;

struct Verdicts {
  int right = 0;
  std::map<std::string, std::string> refused;
  std::map<std::string, std::string> rejects_valid;
  std::map<std::string, std::string> accepts_invalid;
};

// Each line has a `name`, a `schema`, and `tests` of `valid` and `data`.
Verdicts JudgeAll(const std::filesystem::path& path) {
  const Judge& judge = Judge::Shared();
  Verdicts verdicts;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const JsonNode one = ParseJson(line, JsonDialect::kStrict).value();
    const std::string& name = *TextOf(Member(one, "name"));
    const auto source = judge.Compile(SchemaPattern(WriteJson(*Member(one, "schema"))));
    if (!source.ok()) {
      verdicts.refused[name] = std::string(source.status().message());
      continue;
    }
    bool is_right = true;
    for (const JsonNode& test : Items(Member(one, "tests"))) {
      const std::string text = WriteJson(*Member(test, "data"));
      const bool valid = *FlagOf(Member(test, "valid"));
      if (judge.Accepts(*source, text) == valid) continue;
      (valid ? verdicts.rejects_valid : verdicts.accepts_invalid)[name] = text.substr(0, 200);
      is_right = false;
    }
    verdicts.right += is_right ? 1 : 0;
  }
  return verdicts;
}

TEST(SchemaTest, JudgesEachKeywordAsAValidatorDoes) {
  const Verdicts verdicts = JudgeAll("tests/fixtures/schemas.jsonl");
  EXPECT_GT(verdicts.right, 30);
  EXPECT_THAT(verdicts.refused, testing::IsEmpty());
  EXPECT_THAT(verdicts.rejects_valid, testing::IsEmpty());
  EXPECT_THAT(verdicts.accepts_invalid, testing::IsEmpty());
}

TEST(SchemaTest, AcceptsNoInvalidInstanceOfPublishedSchemas) {
  if (!Samples()) GTEST_SKIP() << "WEFT_TEST_SAMPLES is not set";
  const Verdicts verdicts = JudgeAll(*Samples() / "schemas/schemas.jsonl");
  for (const auto& [name, why] : verdicts.refused) std::cout << name << ": " << why << "\n";
  for (const auto& [name, text] : verdicts.rejects_valid)
    std::cout << name << " rejects " << text << "\n";
  std::cout << verdicts.right << " right, " << verdicts.refused.size() << " refused\n";
  EXPECT_THAT(verdicts.accepts_invalid, testing::IsEmpty());
  EXPECT_GE(verdicts.right, 255);
}

TEST(SchemaTest, RefusesWhatItCannotEnforceByItsPathUnlessLenient) {
  const Judge& judge = Judge::Shared();
  for (const auto& [property, path] : std::map<std::string, std::string>{
           {R"({"type":"array","uniqueItems":true})", "uniqueItems"},
           {R"({"type":"array","contains":{"const":1}})", "contains"},
           {R"({"type":"number","multipleOf":0.25})", "multipleOf"},
           {R"({"type":"integer","minimum":0,"multipleOf":5})", "multipleOf"},
           {R"x({"type":"string","pattern":"^(?!a)"})x", "pattern, which has a lookaround"},
           {R"({"type":"string","not":{"const":"a"}})", "not/const"},
           {R"({"oneOf":[{"minLength":2},{"maxLength":3}],"type":"string"})", "oneOf/1/maxLength"},
           {R"({"type":"object","minProperties":2})", "minProperties"},
           {R"({"type":"object","unevaluatedProperties":false})", "unevaluatedProperties"},
           {R"({"$ref":"other.json#/a"})", "$ref"},
           {R"({"type":"text"})", "type, which names no type"},
           {R"({"maxLength":"3"})", "maxLength, which is of the wrong type"}}) {
    const std::string schema = R"({"type":"object","properties":{"a":)" + property + "}}";
    EXPECT_THAT(std::string(judge.Compile(SchemaPattern(schema)).status().message()),
                HasSubstr("schema cannot be enforced at #/properties/a/" + path));
    const auto lenient = judge.Compile(SchemaPattern(schema, /*strict=*/false));
    ASSERT_TRUE(lenient.ok()) << lenient.status();
    EXPECT_TRUE(judge.Accepts(*lenient, "{}"));
    EXPECT_FALSE(judge.Accepts(*lenient, "[]"));
  }
}

std::string Joined(int count, const std::string& before, const std::string& after) {
  std::string text;
  for (int i = 0; i < count; ++i) absl::StrAppend(&text, i > 0 ? "," : "", before, i, after);
  return text;
}

TEST(SchemaTest, RefusesWhatIsPastALimitOrAllowsNothing) {
  for (const auto& [schema, cause] : std::map<std::string, std::string>{
           {"{", "is not valid JSON"},
           {"false", "allows no value"},
           {R"({"type":"integer","minimum":1.2,"maximum":1.8})", "allows no value"},
           {R"({"anyOf":[{"$ref":"#"}]})", "leads only to itself"},
           {R"({"enum":[)" + Joined(4001, "", "") + "]}", "4,000 enum values"},
           {R"({"properties":{)" + Joined(10001, "\"", "\":{}") + "}}", "10,000 properties"},
           {R"({"properties":{)" + Joined(501, "\"", "\":{}") + "}}", "500 optional properties"},
           {R"({"allOf":[)" +
                Joined(20, R"({"anyOf":[{"required":["a"]},{"required":[")", "\"]}]}") + "]}",
            "1,024 alternatives"},
           {R"({"title":")" + std::string(1 << 20, 'a') + "\"}", "1 MiB"}}) {
    EXPECT_THAT(std::string(Judge::Shared().Compile(SchemaPattern(schema)).status().message()),
                HasSubstr(cause));
  }
}

TEST(SchemaTest, ALenientSchemaThatIsTooComplexAllowsAnyObject) {
  const Judge& judge = Judge::Shared();
  const auto source = judge.Compile(
      SchemaPattern(R"({"properties":{"a":{"minLength":2000000}}})", /*strict=*/false));
  ASSERT_TRUE(source.ok()) << source.status();
  EXPECT_TRUE(judge.Accepts(*source, R"({"a":1})"));
  EXPECT_FALSE(judge.Accepts(*source, "[]"));
}

TEST(SchemaTest, WritesANumberInARangeNarrowerThanSixDecimals) {
  const Judge& judge = Judge::Shared();
  const MatcherSource source =
      *judge.Compile(SchemaPattern(R"({"type":"number","minimum":1e-9,"maximum":1e-7})"));
  const double written = std::strtod(judge.Decode(source()->ForcedTokens(64)).c_str(), nullptr);
  EXPECT_THAT(written, testing::AllOf(testing::Ge(1e-9), testing::Le(1e-7)));
}

TEST(SchemaTest, AllowsOneSpaceAndNoRawControlCharacter) {
  const Judge& judge = Judge::Shared();
  const MatcherSource source = *judge.Compile(SchemaPattern(
      R"({"properties":{"a":{"type":"string","maxLength":524288},"b":{}},"type":"object"})"));
  EXPECT_TRUE(judge.Accepts(source, R"({"a":"x\ny","b":[1,2]})"));
  EXPECT_TRUE(judge.Accepts(source, R"({"a": "x", "b": [1, 2]})"));
  EXPECT_FALSE(judge.Accepts(source, R"({"a":  "x"})"));
  EXPECT_FALSE(judge.Accepts(source, "{\"a\":\"x\ty\"}"));
  // A named property cannot come back as a further one under another spelling.
  EXPECT_FALSE(judge.Accepts(source, R"({"\u0061":1})"));
}

}  // namespace
}  // namespace weft
