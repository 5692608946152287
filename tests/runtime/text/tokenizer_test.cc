#include "runtime/text/tokenizer.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <random>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/base/utf8.h"
#include "runtime/text/bpe/sentencepiece.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/text/fixtures.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;

// make_expected.py --compare sets the variable.
const JsonField& Expected() {
  const char* other = std::getenv("WEFT_TEST_EXPECTED_TOKENS");
  static const JsonField expected =
      JsonField::Load(other != nullptr ? other : TextFixture("expected_tokens.json")).value();
  return expected;
}

std::string Join(const Ids& ids) {
  std::string text;
  for (const int32_t id : ids) text += (text.empty() ? "" : " ") + std::to_string(id);
  return text;
}

class TokenizerForm : public testing::TestWithParam<std::string> {};

TEST_P(TokenizerForm, AgreesWithTransformers) {
  const JsonField expected = Expected()["tokenizers"][GetParam()];
  const ScratchFolder scratch;
  fs::path folder = scratch.path();
  if (GetParam() == "real") {
    const char* real = std::getenv("WEFT_TEST_REAL_MODEL");
    if (real == nullptr) GTEST_SKIP() << "WEFT_TEST_REAL_MODEL is not set";
    folder = real;
  } else {
    for (const JsonField& file : expected["files"].members()) {
      const std::optional<fs::path> target = Locate(TextOf(file));
      if (!target) GTEST_SKIP() << "WEFT_TEST_SAMPLES is not set";
      fs::create_symlink(fs::absolute(*target), folder / file.name());
    }
  }
  const auto loaded = Tokenizer::Load(folder);
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  const Tokenizer& tokenizer = **loaded;
  EXPECT_EQ(tokenizer.size(), expected["size"].Required<int>());
  EXPECT_EQ(tokenizer.eos_id(), expected["eos_id"].Required<int>());
  EXPECT_EQ(tokenizer.Encode("Hello world", true).value(), expected["hello"].Required<Ids>());

  std::istringstream id_digests(TextOf(expected["ids"]));
  std::istringstream as_text_digests(TextOf(expected["as_text"]));
  std::istringstream decoded_digests(TextOf(expected["decoded"]));
  const auto next = [](std::istringstream& digests) {
    std::string digest;
    digests >> digest;
    return digest;
  };
  for (const std::string& text : Expected()["texts"].Required<std::vector<std::string>>()) {
    SCOPED_TRACE(testing::PrintToString(text));
    const Ids ids = tokenizer.Encode(text, false).value();
    ASSERT_EQ(Digest(Join(ids)), next(id_digests)) << Join(ids);
    const Ids as_text = tokenizer.EncodeMarked({text, Trust::kUntrusted}, {}).value();
    ASSERT_EQ(Digest(Join(as_text)), next(as_text_digests)) << Join(as_text);
    const std::string decoded = tokenizer.Decode(ids, false) + "|" + tokenizer.Decode(ids, true);
    ASSERT_EQ(Digest(decoded), next(decoded_digests)) << decoded;
  }
}

INSTANTIATE_TEST_SUITE_P(All, TokenizerForm, testing::ValuesIn(Expected()["tokenizers"].names()),
                         NameOfForm);

class GgufForm : public testing::TestWithParam<std::string> {};

// The converter marks these added tokens as ordinary ones. And it does not write down that the
// form mistral3, unlike Mistral's own tokenizers, merges the parts of a word that is a token.
bool IsLostByTheConverter(const std::string& form, const std::string& text) {
  static const std::multimap<std::string, std::string> kLost = {
      {"gemma4", "<start_of_turn>"}, {"gemma4", "\n\n"},      {"gemma4", "▁▁"},
      {"llama2", "<think>"},         {"llama2-model", "..."}, {"llama2-model", "<think>"},
      {"mistral3", " weaving"}};
  const auto [first, last] = kLost.equal_range(form);
  return std::any_of(first, last,
                     [&](const auto& lost) { return text.find(lost.second) != text.npos; });
}

// llama.cpp's converter made each file from the form's folder.
TEST_P(GgufForm, GivesTheIdsThatTransformersGivesForTheFolder) {
  const JsonField expected = Expected()["tokenizers"][GetParam()];
  const auto loaded = Tokenizer::Load("tests/fixtures/gguf/tokenizers/" + GetParam() + ".gguf");
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  const Tokenizer& tokenizer = **loaded;
  EXPECT_EQ(tokenizer.eos_id(), expected["eos_id"].Required<int>());
  EXPECT_EQ(tokenizer.Encode("Hello world", true).value(), expected["hello"].Required<Ids>());
  std::istringstream id_digests(TextOf(expected["ids"]));
  std::istringstream decoded_digests(TextOf(expected["decoded"]));
  for (const std::string& text : Expected()["texts"].Required<std::vector<std::string>>()) {
    std::string id_digest;
    std::string decoded_digest;
    id_digests >> id_digest;
    decoded_digests >> decoded_digest;
    if (IsLostByTheConverter(GetParam(), text)) continue;
    SCOPED_TRACE(testing::PrintToString(text));
    const Ids ids = tokenizer.Encode(text, false).value();
    EXPECT_EQ(Digest(Join(ids)), id_digest) << Join(ids);
    EXPECT_EQ(Digest(tokenizer.Decode(ids, false) + "|" + tokenizer.Decode(ids, true)),
              decoded_digest);
  }
}

INSTANTIATE_TEST_SUITE_P(All, GgufForm,
                         testing::Values("digits", "gemma4", "gpt-oss", "llama2", "llama2-model",
                                         "llama3", "mistral3", "qwen2", "qwen3-5-moe-text",
                                         "smollm2"),
                         NameOfForm);

TEST(GgufTokenizer, AChatStartsWithOneBosWhetherOrNotItsTemplateHasIt) {
  const auto tokenizer = Tokenizer::Load("tests/fixtures/gguf/tokenizers/llama3.gguf").value();
  const Ids expected = Expected()["tokenizers"]["llama3"]["hello"].Required<Ids>();
  for (const char* text : {"Hello world", "<|begin_of_text|>Hello world"}) {
    EXPECT_EQ(tokenizer->EncodeMarked({text, Trust::kTrusted}, {}).value(), expected) << text;
  }
}

TEST(SentencePiece, RefusesPiecesWhoseMergesWouldFillTheMemory) {
  bpe::SentencePieceModel model;
  for (size_t size = 1; size <= 1024; ++size) model.pieces.push_back({std::string(size, 'a')});
  EXPECT_TRUE(absl::IsInvalidArgument(bpe::DeriveMerges(model, {}, true, "a file").status()));
}

TEST(Tokenizer, MarksChangeNothingButSpecialTokens) {
  std::mt19937 random(1);
  for (const char* name : {"qwen2", "options", "mistral-old"}) {
    const auto tokenizer = FixtureTokenizer(name);
    for (const std::string& text : Expected()["texts"].Required<std::vector<std::string>>()) {
      if (text.find('<') != std::string::npos) continue;
      MarkedText marked;
      for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(FirstChar(rest).size)) {
        marked.Append(rest.substr(0, FirstChar(rest).size), static_cast<Trust>(random() % 2));
      }
      ASSERT_EQ(tokenizer->EncodeMarked(marked, {}).value(), tokenizer->Encode(text, false).value())
          << name << ": " << text;
    }
  }
}

// Work that grew with the square of the length would never end.
TEST(Tokenizer, TakesAMegabyteWord) {
  const std::vector<std::string> usual = {"weft", " ", "\u0316\u0301"};
  for (const auto& [name, units] : {std::pair("llama2", usual),
                                    {"qwen2", usual},
                                    {"gpt-oss", {"WEFT", "\u0316\u0301"}},
                                    {"gemma3", {"\n"}}}) {
    const auto tokenizer = FixtureTokenizer(name);
    for (const std::string& unit : units) {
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
      {R"({"model": {"type": "Unigram"}})", "model.type is \"Unigram\", but that is not supported"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix is \"</w>\""},
      {R"({"model": {"merges": ["a nothing"]}})", "the merge of \"a\" and \"nothing\""},
      {R"({"model": {"merges": ["a b c"]}})", "model.merges[0] is not a pair"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "model.vocab.a is 4000000000, but a token id"},
      {R"({"model": {"vocab": {"a": -1}}})", "model.vocab.a is -1, but a token id must be"},
      {R"({"model": null})", "model.vocab is required"},
      {R"({"normalizer": {"type": "Lowercase"}})", "normalizer.type is \"Lowercase\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer.type is \"Whitespace\""},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})",
       "pre_tokenizer.pattern cannot be used"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post_processor.type is \"BertProc"},
      {R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [999]}},
           "single": [{"Sequence": {}}, {"SpecialToken": {"id": "a"}}]}})",
       "the post-processor adds an id"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder.type is \"WordPiece\""},
      {R"({"added_tokens": [{"id": 1, "content": "a", "lstrip": 1}]})",
       "added_tokens[0].lstrip is 1; it must be true or false"},
  };
  for (const auto& [patch, words] : cases) {
    Start("llama3");
    folder_.Patch("tokenizer.json", patch);
    EXPECT_TRUE(IsRefusal(Load(), "tokenizer.json: " + words));
  }
}

TEST_F(SpoiltTokenizer, NamesWhatIsWrongInTekkenJson) {
  const auto vocab = [](const std::string& first) {
    return R"({"config": {"default_vocab_size": 286}, "vocab": [)" + first +
           Repeat(R"(, {"rank": 1, "token_bytes": "AA=="})", 255) + "]}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"config": {"pattern": null}})", "config.pattern is required"},
      {R"({"config": {"pattern": "("}})", "config.pattern cannot be used"},
      {R"({"config": {"default_vocab_size": 40}})",
       "config.default_vocab_size is 40, but each byte"},
      {R"({"config": {"default_num_special_tokens": 3}})",
       "config.default_num_special_tokens is 3, but there are 21"},
      {R"({"config": {"default_num_special_tokens": 4000000}})",
       "config.default_num_special_tokens is 4000000"},
      {R"({"vocab": []})", "vocab has 0 tokens, but the config needs"},
      {vocab(R"({"rank": 7, "token_bytes": "AA=="})"), "vocab[0].rank is 7, but it must be"},
      {vocab(R"({"rank": 0, "token_bytes": "?"})"), "vocab[0].token_bytes must be from 1 to 256"},
      {vocab(R"({"rank": 0, "token_bytes": ")" + Repeat("AAAA", 86) + "\"}"),
       "vocab[0].token_bytes must be from 1 to 256"},
      {vocab(R"({"rank": 0, "token_bytes": "AA=="})"), "vocab[1] repeats an earlier token"},
      {R"({"special_tokens": [{"rank": 1, "token_str": "<s>"}]})", "special_tokens[0].rank is 1"},
      {R"({"special_tokens": [{"rank": 0, "token_str": "a"}]})",
       "special_tokens has an empty or rep"},
  };
  for (const auto& [patch, words] : cases) {
    Start("tekken");
    folder_.Patch("tekken.json", patch);
    EXPECT_TRUE(IsRefusal(Load(), "tekken.json: " + words));
  }
}

// transformers would give <b> the id 562, against the file.
TEST_F(SpoiltTokenizer, AddedTokensKeepTheirIdsAfterAGap) {
  Start("falcon3");
  folder_.Patch("tokenizer.json", R"({"model": {"vocab": {"<a>": 600}},
      "added_tokens": [{"id": 600, "content": "<a>"}, {"id": 601, "content": "<b>"}]})");
  EXPECT_EQ(Tokenizer::Load(folder_.path()).value()->Encode("<a><b>", false).value(),
            (Ids{600, 601}));
}

TEST_F(SpoiltTokenizer, TekkenJsonIsReadOnlyWhereItIsAlone) {
  Start("llama2");
  folder_.Write("tekken.json", "not JSON");
  EXPECT_EQ(Tokenizer::Load(folder_.path()).value()->digest(),
            FixtureTokenizer("llama2")->digest());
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

TEST_F(SpoiltTokenizer, SaysThatAFileIsUtf16) {
  for (const std::string file : {"tokenizer.json", "tokenizer_config.json", "config.json"}) {
    Start("llama3");
    folder_.Write(file, std::string("\xFF\xFE{\0}\0", 6));
    EXPECT_TRUE(IsRefusal(Load(), file + " is UTF-16"));
  }
}

TEST_F(SpoiltTokenizer, ALinkThatDanglesIsNoAbsentFile) {
  Start("llama2");
  fs::create_symlink("gone", folder_.path() / "special_tokens_map.json");
  EXPECT_TRUE(absl::IsFailedPrecondition(Load())) << Load();
}

TEST_F(SpoiltTokenizer, TheDigestIsOfWhatWasUsed) {
  const auto digest = [&] { return Tokenizer::Load(folder_.path()).value()->digest(); };
  Start("gpt2-vocab");
  uint64_t last = digest();
  EXPECT_EQ(last, FixtureTokenizer("gpt2-vocab")->digest());
  for (const char* file : {"vocab.json", "merges.txt", "tokenizer_config.json",
                           "special_tokens_map.json", "added_tokens.json"}) {
    const auto loaded = Tokenizer::Load(folder_.path()).value();
    folder_.Write(file, folder_.Read(file) + "\n");
    EXPECT_EQ(loaded->digest(), last) << file;
    const uint64_t before = std::exchange(last, digest());
    EXPECT_NE(last, before) << file;
  }
  folder_.Patch("config.json", R"({"model_type": "qwen2"})");
  EXPECT_NE(digest(), last);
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
