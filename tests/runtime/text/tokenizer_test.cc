#include "runtime/text/tokenizer.h"

#include <cstdlib>
#include <sstream>
#include <thread>
#include <vector>

#include "nlohmann/json.hpp"
#include "runtime/base/files.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/text/fixtures.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;

// make_expected.py --compare sets the variable.
const nlohmann::json& Expected() {
  const char* other = std::getenv("WEFT_TEST_EXPECTED_TOKENS");
  static const nlohmann::json expected =
      ReadJsonObject(other != nullptr ? other : TextFixture("expected_tokens.json")).value();
  return expected;
}

std::vector<std::string> ExpectedNames() {
  std::vector<std::string> names;
  for (const auto& entry : Expected().at("tokenizers").items()) names.push_back(entry.key());
  return names;
}

std::string Join(const Ids& ids) {
  std::string text;
  for (const int32_t id : ids) text += (text.empty() ? "" : " ") + std::to_string(id);
  return text;
}

class TokenizerForm : public testing::TestWithParam<std::string> {};

TEST_P(TokenizerForm, AgreesWithTransformers) {
  const nlohmann::json& expected = Expected().at("tokenizers").at(GetParam());
  const ScratchFolder scratch;
  fs::path folder = scratch.path();
  if (GetParam() == "real") {
    const char* real = std::getenv("WEFT_TEST_REAL_MODEL");
    if (real == nullptr) GTEST_SKIP() << "WEFT_TEST_REAL_MODEL is not set";
    folder = real;
  } else {
    for (const auto& file : expected.at("files").items()) {
      const fs::path target = file.value().get<std::string>();
      if (!fs::exists(target)) GTEST_SKIP() << "there is no " << target;
      fs::create_symlink(fs::absolute(target), folder / file.key());
    }
  }
  const auto loaded = Tokenizer::Load(folder);
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  const Tokenizer& tokenizer = **loaded;
  EXPECT_EQ(tokenizer.size(), expected.at("size").get<int>());
  EXPECT_EQ(tokenizer.eos_id(), expected.at("eos_id").get<int>());
  EXPECT_EQ(tokenizer.Encode("Hello world", true).value(), expected.at("hello").get<Ids>());

  std::istringstream id_digests(expected.at("ids").get<std::string>());
  std::istringstream text_digests(expected.at("decoded").get<std::string>());
  for (const nlohmann::json& entry : Expected().at("texts")) {
    const std::string text = entry;
    std::string id_digest;
    std::string text_digest;
    id_digests >> id_digest;
    text_digests >> text_digest;
    const Ids ids = tokenizer.Encode(text, false).value();
    ASSERT_EQ(Digest(Join(ids)), id_digest) << testing::PrintToString(text) << ": " << Join(ids);
    const std::string decoded = tokenizer.Decode(ids, false) + "|" + tokenizer.Decode(ids, true);
    ASSERT_EQ(Digest(decoded), text_digest) << text << " came back as " << decoded;
  }
}

INSTANTIATE_TEST_SUITE_P(All, TokenizerForm, testing::ValuesIn(ExpectedNames()),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::erase(name, '-');
                           return name;
                         });

// Work that grew with the square of the length would never end.
TEST(Tokenizer, TakesAMegabyteWord) {
  for (const char* name : {"llama2", "qwen2"}) {
    const auto tokenizer = FixtureTokenizer(name);
    for (const std::string unit : {"weft", " ", "\u0316\u0301"}) {
      const std::string word = "x" + Repeat(unit, (1 << 20) / unit.size());
      const Ids ids = tokenizer->Encode(word, false).value();
      EXPECT_EQ(tokenizer->Decode(ids, false).size(), word.size()) << name << " " << unit;
    }
  }
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const auto tokenizer = FixtureTokenizer("gptj");
  for (const std::string bad : {"\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xE4\xBD",
                                "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\xFF", "\xC3x"}) {
    EXPECT_TRUE(IsRefusal(tokenizer->Encode("é" + bad, false).status(), "UTF-8 at byte 2"));
  }
}

TEST(Tokenizer, IdsOutsideTheVocabularyHaveNoText) {
  const auto tokenizer = FixtureTokenizer("gptj");
  Ids ids = tokenizer->Encode("loom", false).value();
  ids.insert(ids.end(), {tokenizer->size(), INT32_MAX, -1});
  EXPECT_EQ(tokenizer->Decode(ids, true), "loom");
}

TEST(Tokenizer, ThreadsShareOne) {
  const auto tokenizer = FixtureTokenizer("llama3");
  const std::string text = Repeat("The loom's 1234 threads  \n", 500);
  std::vector<Ids> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Ids& ids : results)
    threads.emplace_back([&] { ids = tokenizer->Encode(text, true).value(); });
  for (std::thread& thread : threads) thread.join();
  for (const Ids& ids : results) EXPECT_EQ(ids, tokenizer->Encode(text, true).value());
}

class SpoiltTokenizer : public testing::Test {
 protected:
  void Start(const std::string& name) { folder_.CopyFrom(TextFixture("forms/" + name)); }
  absl::Status Load() { return Tokenizer::Load(folder_.path()).status(); }

  ScratchFolder folder_;
};

TEST_F(SpoiltTokenizer, NamesWhatIsWrongInTokenizerJson) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram"}})", "the model \"Unigram\" is not supported"},
      {R"({"model": {"dropout": 0.1}})", "the setting \"dropout\""},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "the setting \"end_of_word_suffix\""},
      {R"({"model": {"merges": ["a nothing"]}})", "the merge of \"a\" and \"nothing\""},
      {R"({"model": {"merges": ["a b c"]}})", "merge 1 is not a pair"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "a token id must be"},
      {R"({"model": {"vocab": {"a": -1}}})", "a token id must be"},
      {R"({"model": null})", "malformed: key 'model' not found"},
      {R"({"normalizer": {"type": "Lowercase"}})", "the normalizer \"Lowercase\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "the pre-tokenizer \"Whitespace\""},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})", "a pattern cannot"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "the post-processor \"BertProc"},
      {R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [999]}},
           "single": [{"Sequence": {}}, {"SpecialToken": {"id": "a"}}]}})",
       "the post-processor adds an id"},
      {R"({"decoder": {"type": "WordPiece"}})", "the decoder \"WordPiece\""},
      {R"({"added_tokens": [{"id": 1, "content": "a", "lstrip": 1}]})", "lstrip must be true or"},
  };
  for (const auto& [patch, words] : cases) {
    Start("llama3");
    folder_.Patch("tokenizer.json", patch);
    EXPECT_TRUE(IsRefusal(Load(), "tokenizer.json: " + words));
  }
}

TEST_F(SpoiltTokenizer, NamesWhatIsWrongInOtherFiles) {
  EXPECT_TRUE(absl::IsNotFound(Load()));
  Start("llama2-model");
  folder_.Write("tokenizer.model", folder_.Read("tokenizer.model").substr(0, 1001));
  EXPECT_TRUE(IsRefusal(Load(), "tokenizer.model: not a whole SentencePiece model"));
  folder_.Write("tokenizer.model", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(IsRefusal(Load(), "tokenizer.model: a Git LFS pointer"));
  folder_.Patch("tokenizer_config.json", R"({"split_special_tokens": true})");
  EXPECT_TRUE(IsRefusal(Load(), "tokenizer_config.json: split_special_tokens"));
}

TEST_F(SpoiltTokenizer, APatternThatBacktracksFailsOnlyThatText) {
  Start("llama3");
  folder_.Patch("tokenizer.json", R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                                                        "pattern": {"Regex": "(a|aa)+$"}}})");
  const auto tokenizer = Tokenizer::Load(folder_.path()).value();
  EXPECT_TRUE(IsRefusal(tokenizer->Encode(Repeat("a", 99) + "b", false).status(), "pattern fails"));
  EXPECT_TRUE(tokenizer->Encode(Repeat("a", 9999), false).ok());
}

TEST_F(SpoiltTokenizer, FilesSavedOnWindowsLoad) {
  Start("gpt2-vocab");
  for (const char* file : {"vocab.json", "merges.txt", "tokenizer_config.json"}) {
    std::string text = "\xEF\xBB\xBF";
    for (const char c : folder_.Read(file)) text += c == '\n' ? "\r\n" : std::string(1, c);
    folder_.Write(file, text);
  }
  EXPECT_EQ(Tokenizer::Load(folder_.path()).value()->Encode("the shuttle", true).value(),
            FixtureTokenizer("gpt2-vocab")->Encode("the shuttle", true).value());
}

}  // namespace
}  // namespace weft
