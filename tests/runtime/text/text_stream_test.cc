#include "runtime/text/text_stream.h"

#include <random>
#include <vector>

#include "tests/runtime/text/fixtures.h"

namespace weft {
namespace {

using Ids = std::vector<int32_t>;
using Strings = std::vector<std::string>;

class TextStreamTest : public testing::Test {
 protected:
  Ids Encode(const std::string& text) { return tokenizer_->Encode(text, false).value(); }

  // The fixture has <0x00> to <0xFF> in a row.
  Ids Bytes(const std::string& bytes) {
    int32_t first = 0;
    while (tokenizer_->TokenBytes(first) != std::string_view("\0", 1)) ++first;
    Ids ids;
    for (const uint8_t byte : bytes) ids.push_back(first + byte);
    return ids;
  }

  // The pieces with a bar after each, and then STOP or what Finish gives.
  std::string Trace(const Ids& prompt, const Ids& reply, const Strings& stops = {},
                    size_t min_tokens = 0) {
    TextStream stream(*tokenizer_, prompt, StopStrings(stops));
    std::string trace;
    for (size_t i = 0; i < reply.size(); ++i) {
      const TextStream::Piece piece = stream.Push(reply[i], i >= min_tokens);
      trace += piece.text + "|";
      if (piece.stopped) {
        return trace + "STOP" + stream.Push(reply[i], true).text + stream.Finish().text;
      }
    }
    return trace + stream.Finish().text;
  }

  const std::unique_ptr<Tokenizer> tokenizer_ = FixtureTokenizer("llama2");
  const Ids prompt_ = Encode("the");
};

TEST_F(TextStreamTest, KeepsTheSpaceAfterAPromptButNotAtTheStartOfAText) {
  EXPECT_EQ(Trace(prompt_, Bytes(" a")), " |a|");
  EXPECT_EQ(Trace(Encode("the</s>"), Bytes(" a")), " |a|");
  EXPECT_EQ(Trace(Encode("<s>"), Bytes("  a")), "| |a|");
  EXPECT_EQ(Trace({}, Bytes("  a")), "| |a|");
}

TEST_F(TextStreamTest, SpecialAndUnknownIdsGiveNoText) {
  const Ids bytes = Bytes("é");
  EXPECT_EQ(Trace(prompt_, {bytes[0], *tokenizer_->eos_id(), tokenizer_->size(), bytes[1]}),
            "|||é|");
}

TEST_F(TextStreamTest, SpecialTokensKeepTheirPlaceInTextThatIsHeldBack) {
  TextStream stream(*tokenizer_, prompt_, StopStrings(Strings{"ab!", "?"}));
  for (const int32_t id : {Bytes("a")[0], *tokenizer_->eos_id(), Bytes("b")[0]}) {
    EXPECT_TRUE(stream.Push(id, true).special_tokens.empty());
  }
  const TextStream::Piece piece = stream.Push(Bytes("?")[0], true);
  EXPECT_EQ(piece.text, "ab");
  ASSERT_EQ(piece.special_tokens.size(), 1);
  EXPECT_EQ(piece.special_tokens[0].offset, 1);
  EXPECT_EQ(stream.stop_string(), "?");
}

TEST_F(TextStreamTest, CompletesACharacterThatThePromptBegan) {
  EXPECT_EQ(Trace(Bytes("a\xF0\x9F\x98"), Bytes("\x80")), "😀|");
  EXPECT_EQ(Trace(Bytes("😀"), Bytes("a")), "a|");
}

// The example of table 3-8 in the Unicode standard, and an unfinished character after it.
TEST_F(TextStreamTest, ReplacesEachMaximalIllFormedRun) {
  const Ids ids = Bytes("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64\xE4\xBD");
  EXPECT_EQ(Trace(prompt_, ids), "a||||\uFFFD||\uFFFD|\uFFFDb|\uFFFD|c|\uFFFD|\uFFFD|d|||\uFFFD");
}

TEST_F(TextStreamTest, HoldsBackOnlyWhatMayBecomeAStopString) {
  EXPECT_EQ(Trace(prompt_, Bytes("xaaabc"), {"aab", ""}), "x|||a||STOP");
  EXPECT_EQ(Trace(prompt_, Bytes("aacaa"), {"aab"}), "||aac|||aa");
  EXPECT_EQ(Trace(prompt_, Bytes("e!"), {"the!"}), "e|!|");
}

TEST_F(TextStreamTest, StopsInsideAToken) {
  ASSERT_EQ(Encode("the").size(), 1);
  EXPECT_EQ(Trace(prompt_, Encode("the"), {"h"}), " t|STOP");
}

TEST_F(TextStreamTest, TheStopStringThatEndsFirstWins) {
  EXPECT_EQ(Trace(prompt_, Bytes("abcd"), {"abcd", "c", "bc"}), "||a|STOP");
}

TEST_F(TextStreamTest, AStopStringIsTextUntilItMayStop) {
  EXPECT_EQ(Trace(prompt_, Bytes("abab"), {"ab"}, 3), "|ab|||STOP");
  EXPECT_EQ(Trace(prompt_, Bytes("aaa"), {"aa"}, 2), "|a||STOP");
}

TEST_F(TextStreamTest, AStopStringFindsAWholeSpecialToken) {
  Ids reply = Bytes("ab.cd");
  reply[2] = Encode("<s>").at(0);
  EXPECT_EQ(Trace(prompt_, reply, {"<s>"}), "a|b||STOP");
  EXPECT_EQ(Trace(prompt_, reply, {"b<s>c"}), "a||||STOP");
  EXPECT_EQ(Trace(prompt_, reply, {"b<s>d"}), "a|||bc|d|");
  EXPECT_EQ(Trace(prompt_, reply, {"<s>"}, /*min_tokens=*/3), "a|b||c|d|");
  EXPECT_EQ(Trace(prompt_, reply, {"<", "s", ">", "s>c"}), "a|b||c|d|");
  EXPECT_EQ(Trace(prompt_, reply, {"bc"}), "a||||STOP");
}

TEST_F(TextStreamTest, AgreesWithASearchOfTheWholeText) {
  std::mt19937 random(1);
  int stopped_count = 0;
  for (int round = 0; round < 2000; ++round) {
    Ids ids = prompt_;
    const Ids letters = Bytes("ab\xC3\xA9");
    for (int i = 0; i < 12; ++i) {
      ids.push_back(random() % 4 == 0 ? random() % tokenizer_->size() : letters[random() % 4]);
    }
    const std::string whole = tokenizer_->Decode(ids, true).substr(3);
    Strings stops(random() % 4);
    size_t begin = whole.size();
    size_t end = std::string::npos;
    for (std::string& stop : stops) {
      for (int i = 2 + random() % 2; i > 0; --i) stop += Strings{"a", "b", "é", "e"}[random() % 4];
      const size_t at = whole.find(stop);
      if (at != std::string::npos && std::pair(at + stop.size(), at) < std::pair(end, begin)) {
        begin = at;
        end = at + stop.size();
      }
    }

    TextStream stream(*tokenizer_, prompt_, StopStrings(stops));
    std::string text;
    bool stopped = false;
    for (size_t i = prompt_.size(); i < ids.size() && !stopped; ++i) {
      const TextStream::Piece piece = stream.Push(ids[i], true);
      ASSERT_EQ(FindInvalidUtf8(piece.text), std::nullopt);
      text += piece.text;
      stopped = piece.stopped;
    }
    ASSERT_EQ(text + stream.Finish().text, whole.substr(0, begin)) << "round " << round;
    ASSERT_EQ(stopped, end != std::string::npos) << "round " << round;
    stopped_count += stopped;
  }
  EXPECT_GT(stopped_count, 100);
}

TEST_F(TextStreamTest, AStopStringThatFinishCompletesDoesNotLeak) {
  EXPECT_EQ(Trace(prompt_, Bytes("ab\xC3"), {"b\uFFFD"}), "a|||");
}

}  // namespace
}  // namespace weft
