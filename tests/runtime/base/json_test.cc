#include "runtime/base/json.h"

#include <cmath>
#include <string>

#include "gmock/gmock.h"

namespace weft {
namespace {

using ::testing::ElementsAre;

std::string ErrorOf(std::string_view text) {
  return std::string(JsonField::ParseFile(text, "a.json").status().message());
}

// The expected values are those of Python's json.loads.
TEST(Json, KeepsKeysInOrderAndTheLastOfARepeatedOne) {
  const JsonField object = *JsonField::Parse(R"({"z": 1, "a": 2, "z": 3, "m": 4, "z": 5})", "it");
  EXPECT_THAT(object.names(), ElementsAre("z", "a", "m"));
  EXPECT_EQ(object["z"].Or(0), 5);
  EXPECT_EQ(object["m"].Or(0), 4);
  EXPECT_THAT(object.unread_names(), ElementsAre("a"));
}

TEST(Json, FilesHavePythonsInfinityAndNan) {
  constexpr char kText[] = R"({"a": Infinity, "b": [-Infinity, NaN], "c": "\" Infinity"})";
  const JsonField file = *JsonField::ParseFile(kText, "a.json");
  EXPECT_EQ(file["a"].Or(0.0), INFINITY);
  EXPECT_EQ(file["b"].item(0).Or(0.0), -INFINITY);
  EXPECT_TRUE(std::isnan(file["b"].item(1).Or(0.0)));
  EXPECT_EQ(file["c"].Required<std::string>(), "\" Infinity");
  EXPECT_FALSE(JsonField::Parse(kText, "it").ok());
}

TEST(Json, ReadsAByteOrderMarkAndNamesOtherEncodings) {
  using namespace std::string_view_literals;
  EXPECT_EQ(ErrorOf("\xEF\xBB\xBF{}\r\n"), "");
  for (const std::string_view text : {"\xFF\xFE{\0}\0"sv, "\xFE\xFF\0{\0}"sv, "{\0}\0"sv}) {
    EXPECT_EQ(ErrorOf(text), "a.json is UTF-16; JSON must be UTF-8");
  }
  EXPECT_EQ(ErrorOf("{\"\xE9\": 1}"), "a.json is not valid UTF-8 at byte 2; JSON must be UTF-8");
}

TEST(Json, LimitsDepth) {
  EXPECT_EQ(ErrorOf(std::string(100000, '[')), "a.json is nested more than 64 deep");
}

TEST(Json, ARequestsFirstErrorCarriesItsFieldAndQuotesNoText) {
  const JsonField body = *JsonField::Parse(R"({"a": [{"b": "private"}], "n": "3"})", "it");
  EXPECT_EQ(body["n"].Or(0), 3);
  body["a"].item(0)["b"].Or(0.0);
  body["n"].Refuse("comes second");
  const FieldError error = FieldError::Of(body.status()).value_or(FieldError());
  EXPECT_EQ(error.field, "a[0].b");
  EXPECT_EQ(error.problem, "is a string; it must be a number");
  EXPECT_FALSE(FieldError::Of(absl::InvalidArgumentError("n is wrong")));
}

TEST(Json, AFileHasExactTypes) {
  const JsonField file = *JsonField::ParseFile(R"({"size": 4096.0, "n": "3"})", "a.json");
  EXPECT_EQ(file["size"].Size(1 << 20), 4096);
  EXPECT_EQ(file["n"].Size(8), 1);
  EXPECT_EQ(file.status().message(), "a.json: n is \"3\"; it must be a whole number from 1 to 8");
}

}  // namespace
}  // namespace weft
