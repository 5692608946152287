// Files that llama.cpp wrote, against transformers; and the same files, damaged.
#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/checkpoint/gguf/files.h"
#include "runtime/model/inspect.h"
#include "runtime/text/tokenizer.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

const std::filesystem::path kGgufFixtures = "tests/fixtures/gguf";

double ErrorOfGguf(Backend& backend, const std::string& name, int tokens) {
  const std::filesystem::path folder = kGgufFixtures / name;
  const auto files = ModelFiles::Open(
      folder / (name == "llama-split" ? "model-00002-of-00003.gguf" : "model.gguf"));
  EXPECT_TRUE(files.ok()) << files.status();
  return files.ok() ? ErrorOf(backend, *files, ReadExpected(folder), tokens) : NAN;
}

// What differs between these is done before a back end sees the weights.
class GgufFamilyTest : public testing::TestWithParam<const char*> {};

TEST_P(GgufFamilyTest, MatchesTransformers) {
  TamperingBackend backend;
  EXPECT_LT(ErrorOfGguf(backend, GetParam(), 200), CpuTolerance(/*quantized=*/false));
}

INSTANTIATE_TEST_SUITE_P(All, GgufFamilyTest,
                         testing::Values("deepseek2", "deepseek2-glm", "gemma2", "gemma3",
                                         "gemma4-experts", "gemma4-per-layer", "glm4moe", "gpt-oss",
                                         "granite", "granitemoe", "llama-fused", "llama-split",
                                         "mistral3", "mixtral", "olmo2", "olmo3", "phi3", "qwen2",
                                         "qwen3", "qwen35", "qwen35moe", "qwen3next", "smollm3"));

class GgufTypeTest : public AccuracyTest {};

TEST_P(GgufTypeTest, EveryTypeMatchesTransformersReadingOfTheFile) {
  for (const char* name : {"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL",
                           "IQ4_XS", "MXFP4"}) {
    EXPECT_LT(ErrorOfGguf(backend(), name, tokens()), Allowed(/*quantized=*/true)) << name;
  }
}

TEST_P(GgufTypeTest, MixturesOfTypesMatchTransformersReadingOfTheFile) {
  for (const char* name : {"experts-Q4_K_M", "gemma-Q5_K_M", "hybrid-Q4_K_M"}) {
    EXPECT_LT(ErrorOfGguf(backend(), name, tokens()), Allowed(/*quantized=*/true)) << name;
  }
}

WEFT_TEST_ON_DEVICES(GgufTypeTest);

// With f32 in place of each matrix's blocks, nothing but a misread value could be far off.
TEST(GgufValuesTest, EveryBlockHoldsTheValuesThatTransformersReads) {
  TamperingBackend backend;
  backend.on_linear = WriteOutInF32;
  EXPECT_LT(ErrorOfGguf(backend, "MXFP4", 200), CpuTolerance(/*quantized=*/false));
  for (const BlockFormat& format : kBlockFormats) {
    EXPECT_LT(ErrorOfGguf(backend, format.name, 200), CpuTolerance(/*quantized=*/false))
        << format.name;
  }
}

TEST(GgufValuesTest, FailsIfValueHeadsHaveTheWrongKeyHeads) {
  TamperingBackend backend;
  backend.on_delta = [](DeltaWeights& weights) { weights.alternates_key_heads ^= true; };
  for (const char* name : {"hybrid-Q4_K_M", "qwen3next"}) {
    EXPECT_GT(ErrorOfGguf(backend, name, 32), GpuTolerance(DType::kBF16, true)) << name;
  }
}

class DamagedGgufTest : public testing::Test {
 protected:
  void StartFrom(const std::string& fixture) {
    folder_.CopyFrom(kGgufFixtures / fixture);
    bytes_ = folder_.Read("model.gguf");
  }

  // Overwrites what lies `skipped` bytes after the first `text`.
  template <typename T>
  void Overwrite(const std::string& text, size_t skipped, T value) {
    const size_t at = bytes_.find(text);
    ASSERT_NE(at, std::string::npos) << text;
    std::memcpy(&bytes_.at(at + text.size() + skipped), &value, sizeof value);
  }
  void SetKey(const std::string& key, uint32_t value) { Overwrite(key, sizeof(uint32_t), value); }
  void Rename(const std::string& from, const std::string& to) {
    bytes_.replace(bytes_.find(from), to.size(), to);
  }

  // As a server would read it.
  absl::Status Load(const std::string& name = "model.gguf") {
    const std::filesystem::path path = folder_.path() / name;
    const absl::Status status = LoadModel(path, backend_, OptionsFor(16)).status();
    return status.ok() ? Tokenizer::Load(path).status() : status;
  }

  void ExpectOneLine(const absl::Status& status, const std::string& cause) const {
    const std::string message(status.message());
    EXPECT_TRUE(message.starts_with(folder_.path().string())) << message;
    EXPECT_NE(message.find(cause), std::string::npos) << cause << " in " << message;
    EXPECT_EQ(message.find('\n'), std::string::npos) << message;
  }

  // Then undoes the damage.
  void ExpectRefused(const std::string& cause) {
    const std::string whole = folder_.Read("model.gguf");
    folder_.Write("model.gguf", bytes_);
    ExpectOneLine(Load(), cause);
    folder_.Write("model.gguf", bytes_ = whole);
  }

  // A matrix's entry has its name, a count of axes, two sizes, a type and an offset.
  static constexpr size_t kToSizes = 4;
  static constexpr size_t kToType = 20;
  static constexpr size_t kToOffset = 24;

  ScratchFolder folder_;
  std::string bytes_;
  TamperingBackend backend_;
};

TEST_F(DamagedGgufTest, IsTruncatedWhereverItEnds) {
  StartFrom("Q4_K");
  ASSERT_TRUE(Load().ok());
  for (size_t size = 0, whole = bytes_.size(); size < whole; size += 1 + size / 16) {
    bytes_.resize(size);
    ExpectRefused("truncated");
  }
  bytes_.pop_back();
  ExpectRefused("truncated");
}

TEST_F(DamagedGgufTest, NamesATypeThatIsNotReadAndOneThatIs) {
  StartFrom("Q4_K");
  for (const auto& [id, name] :
       {std::pair(11u, "Q3_K"), {16u, "IQ2_XXS"}, {40u, "NVFP4"}, {5000u, "number 5000"}}) {
    Overwrite("blk.0.attn_q.weight", kToType, id);
    ExpectRefused(std::string("\"blk.0.attn_q.weight\" has the type ") + name +
                  ", which Weft does not read; use a file in Q4_K_M");
  }
}

TEST_F(DamagedGgufTest, RefusesAHeaderThatIsNotGgufOrIsOverALimit) {
  StartFrom("Q4_K");
  Rename("GGUF", "GGML");
  ExpectRefused("not a GGUF file");
  Overwrite("GGUF", 0, uint32_t{3} << 24);
  ExpectRefused("big-endian");
  Overwrite("GGUF", 0, uint32_t{1});
  ExpectRefused("version 1");
  Overwrite("GGUF", 4, uint64_t{1} << 40);
  ExpectRefused("tensors; the limit is 65536");
  Overwrite("GGUF", 12, ~uint64_t{0});
  ExpectRefused("keys; the limit is 65536");
  Overwrite("tokenizer.ggml.tokens", 8, uint64_t{1} << 33);
  ExpectRefused("values in one list; the limit is");
  Overwrite("tokenizer.ggml.tokens", 4, uint32_t{9});
  ExpectRefused("lists in a list");
  Overwrite("llama.block_count", 0, uint32_t{77});
  ExpectRefused("unknown type 77");
  Overwrite("general.architecture", 4, ~uint64_t{0});
  ExpectRefused("truncated");
  bytes_ = "version https://git-lfs.github.com/spec/v1\n";
  ExpectRefused("Git LFS pointer");
}

TEST_F(DamagedGgufTest, RefusesTensorsThatDisagreeWithTheHeader) {
  StartFrom("Q4_K");
  const std::string name = "blk.0.attn_q.weight";
  Overwrite(name, kToSizes, int64_t{255});
  ExpectRefused("a block of Q4_K has 256");
  Overwrite(name, kToSizes, int64_t{1} << 62);
  ExpectRefused("has an axis of size");
  Overwrite(name, kToOffset, uint64_t{0});
  ExpectRefused("does not start where");
  Rename(name, "blk.0.attn_k.weight");
  ExpectRefused("comes twice");
  Rename(name, "blk.0.attn_x.weight");
  ExpectRefused("no tensor \"" + name);
  SetKey("llama.block_count", 2);
  ExpectRefused("no tensor \"blk.1.");
  SetKey("llama.feed_forward_length", 64);
  ExpectRefused("the file's metadata calls for [64, 256]");
  SetKey("llama.attention.head_count_kv", 3);
  ExpectRefused("num_key_value_heads");
  Rename("llama.embedding_length", "llama.embedding_lengtx");
  ExpectRefused("llama.embedding_length is required");
}

TEST_F(DamagedGgufTest, RefusesAScaleThatIsNotFinite) {
  for (const char* fixture : {"Q4_0", "MXFP4"}) {
    StartFrom(fixture);
    const auto files = gguf::Files::Open(folder_.path() / "model.gguf");
    std::string start(32, '\0');
    const StoredTensor& tensor = *files->Find("blk.0.ffn_up.weight");
    ASSERT_TRUE(tensor.file->Read(tensor, 0, std::as_writable_bytes(std::span(start))).ok());
    Rename(start, "\xFF\x7F");
    ExpectRefused("\"blk.0.ffn_up.weight\" holds a NaN");
  }
}

TEST_F(DamagedGgufTest, NamesAnArchitectureOrATokenizerThatIsNotKnown) {
  StartFrom("Q4_K");
  Rename("llama", "mamba");
  ExpectRefused("Weft runs the architectures deepseek2, ");
  Rename("gpt-2", "xyz-2");
  ExpectRefused("tokenizer.ggml.pre is \"xyz-2\"");
  Rename("gpt2", "bert");
  ExpectRefused("tokenizer.ggml.model is \"bert\"");
}

TEST_F(DamagedGgufTest, NeedsEveryPartUnderItsOwnName) {
  folder_.CopyFrom(kGgufFixtures / "llama-split");
  const auto part = [](int number) {
    return "model-0000" + std::to_string(number) + "-of-00003.gguf";
  };
  ASSERT_TRUE(Load(part(1)).ok());
  folder_.Write("alone.gguf", folder_.Read(part(1)));
  ExpectOneLine(Load("alone.gguf"), "it is part 1 of 3");
  folder_.Write(part(3), folder_.Read(part(2)));
  ExpectOneLine(Load(part(1)), part(3) + ": it is part 2 of 3");
  folder_.Remove(part(3));
  ExpectOneLine(Load(part(1)), part(3) + ": missing");
}

TEST_F(DamagedGgufTest, TensorsAreJudgedWithTheSettings) {
  StartFrom("Q4_K");
  Rename("blk.0.attn_q.weight", "blk.0.attn_x.weight");
  folder_.Write("model.gguf", bytes_);
  ExpectOneLine(CheckModelConfig(folder_.path() / "model.gguf"), "no tensor");
}

TEST(GgufSettingsTest, OnlyAFileOfF16AsksForF16Activations) {
  const auto asks_for_f16 = [](const char* name) {
    const ModelConfig config = ModelFiles::Open(kGgufFixtures / name / "model.gguf")->config;
    return config.dtype == DType::kF16 && !config.made_in_bf16;
  };
  EXPECT_TRUE(asks_for_f16("granite"));
  EXPECT_FALSE(asks_for_f16("qwen3"));
  EXPECT_FALSE(asks_for_f16("Q4_0"));
}

TEST(GgufInspectTest, NamesTheTypesAndRefusesToQuantizeAgain) {
  const std::filesystem::path file = kGgufFixtures / "gemma-Q5_K_M/model.gguf";
  const std::vector<ModelFact> facts = Inspect(file, {}).value();
  const auto fact = [&](const char* label) {
    return std::ranges::find(facts, label, &ModelFact::label)->value;
  };
  EXPECT_EQ(fact("architecture"), "gemma3");
  EXPECT_EQ(fact("quantization"), "Q5_1, Q5_K, Q6_K and Q8_0");
  EXPECT_TRUE(absl::IsInvalidArgument(Inspect(file, {Quantize::kInt4}).status()));
}

}  // namespace
}  // namespace weft
