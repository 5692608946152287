// What inspect says of memory, and what is refused for lack of it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu.h"
#include "runtime/generator/memory_plan.h"
#include "runtime/model/families/families.h"
#include "runtime/model/inspect.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class MemoryTest : public testing::Test {
 protected:
  void Configure(const std::string& settings) {
    folder_.Write("config.json", "{" + settings + "}");
  }

  std::string Fact(const std::string& label, const WeightOptions& options = {}) {
    const std::vector<ModelFact> facts = Inspect(folder_.path(), options).value();
    return std::ranges::find(facts, label, &ModelFact::label)->value;
  }

  // Why the settings are refused on a CPU with so much memory free; empty if they are not.
  std::string Refusal(int64_t file_bytes, size_t available, GeneratorOptions options = {}) {
    TamperingBackend backend(OpenCpuBackend(SupportedInstructionSets().front(), 1));
    backend.pretended_memory = {.total = available, .available = available};
    options.model = folder_.path();
    const Blueprint model = ReadBlueprint(folder_.path()).value();
    return std::string(CheckSettingsFit(model, file_bytes, backend, options).message());
  }

  // In bf16, a tied table of 102.4 MB and 14.7 MB of other weights.
  const std::string mostly_a_table_ =
      R"("model_type": "llama", "dtype": "bfloat16", "tie_word_embeddings": true,
         "vocab_size": 50000, "hidden_size": 1024, "intermediate_size": 1024,
         "num_hidden_layers": 1, "num_attention_heads": 8, "max_position_embeddings": 512)";
  ScratchFolder folder_;
};

// A layer takes 2 x heads x size x 2 bytes for a token. A window of W tokens touches W / 16 + 1
// pages. Windowed layers fill whole tables, each as large as that of the global ones.
TEST_F(MemoryTest, Gemma3At32kHoldsUnderAQuarterOfWhatItWouldWithoutFreeing) {
  struct Case {
    int layers, heads, head_size, window;
    double bytes;
    std::string text;
  };
  const std::vector<Case> cases = {
      // 1B: 4 global layers, and 22 windowed ones in 6 tables of 4.
      {26, 1, 256, 512, 1024. * (4 * 32768 + 24 * 528),
       "4096 bytes a token, up to 13.0 MB a sequence in windows, 147.2 MB for one full context"},
      // 4B: 5, and 29 in 6 tables of 5.
      {34, 4, 256, 1024, 4096. * (5 * 32768 + 30 * 1040),
       "20480 bytes a token, up to 127.8 MB a sequence in windows, 798.9 MB for one full context"},
      // 27B: 10 in a table of 11, and 52 in 5 more.
      {62, 16, 128, 1024, 8192. * (11 * 32768 + 55 * 1040),
       "90112 bytes a token, up to 468.6 MB a sequence in windows, 3.42 GB for one full context"}};
  for (const auto& [layers, heads, head_size, window, bytes, text] : cases) {
    Configure(absl::StrCat(R"("model_type": "gemma3_text", "max_position_embeddings": 32768)",
                           R"(, "num_attention_heads": 16, "num_hidden_layers": )", layers,
                           R"(, "num_key_value_heads": )", heads, R"(, "head_dim": )", head_size,
                           R"(, "sliding_window": )", window));
    EXPECT_EQ(Fact("KV cache"), text);
    EXPECT_THAT(text, HasSubstr(DescribeBytes(static_cast<size_t>(bytes))));
    EXPECT_LE(bytes, 4. * heads * head_size * layers * 32768 / 4);
  }
}

// Qwen3.5-27B. 16 layers attend, with 4 heads of 256. Each of the other 48 has 48 matrices of 64
// KiB and 120 KiB of inputs, which is 200 cells of 16 KiB: 150 MiB in all.
TEST_F(MemoryTest, ARecurrentStateCountsOnceForEachSequence) {
  Configure(R"("model_type": "qwen3_5_text", "num_hidden_layers": 64, "hidden_size": 5120,
               "intermediate_size": 17408, "vocab_size": 248320, "max_position_embeddings": 32768,
               "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
               "linear_num_key_heads": 16, "linear_num_value_heads": 48)");
  EXPECT_EQ(
      Fact("KV cache"),
      "65536 bytes a token, 157.3 MB a sequence of recurrent state, 2.30 GB for one full context");
}

TEST_F(MemoryTest, ALatentIs576ValuesOfSixteenBits) {
  folder_.CopyFrom("tests/fixtures/families/deepseek-v3");
  folder_.Remove("model.safetensors");
  folder_.Patch("config.json", R"({"num_hidden_layers": 61})");
  EXPECT_THAT(Fact("KV cache"),
              StartsWith(absl::StrCat(61 * 576 * 2, " bytes a token, 36.0 MB for")));
  EXPECT_THAT(Refusal(0, 1'000'000'000, {.int8_kv_cache = true}),
              StartsWith("--kv-cache-dtype int8 is not for latent attention"));
}

TEST_F(MemoryTest, TheHostHoldsATableTwiceWhileItLoads) {
  Configure(mostly_a_table_);
  EXPECT_THAT(Fact("weights on the CPU"), StartsWith("about 117.1 MB (204.8 MB while loading): "));
  EXPECT_THAT(Fact("weights on a GPU"), StartsWith("about 117.1 MB: "));
}

TEST_F(MemoryTest, WhatLoadingWouldRefuseIsRefusedBeforeTheDownload) {
  constexpr int64_t kFiles = 117'100'000;
  Configure(mostly_a_table_);
  EXPECT_EQ(Refusal(kFiles, 210'000'000), "");
  EXPECT_THAT(Refusal(kFiles, 200'000'000), HasSubstr("(204.8 MB while loading), but"));
  EXPECT_THAT(Refusal(kFiles, 210'000'000, {.max_batch_tokens = 8192}),
              HasSubstr("but the weights leave 92.9 MB"));
  EXPECT_THAT(Refusal(kFiles, 210'000'000, {.kv_cache_tokens = 65536}),
              StartsWith("--kv-cache-tokens 65536 needs 256.0 MiB"));
}

TEST_F(MemoryTest, SettingsThatNameTooWideATypeAreNotHeldAgainstAModel) {
  Configure(mostly_a_table_);
  folder_.Patch("config.json", R"({"dtype": "float32"})");
  EXPECT_EQ(Refusal(117'100'000, 210'000'000), "");
  EXPECT_THAT(Refusal(234'200'000, 210'000'000), HasSubstr("need 234.2 MB"));
}

}  // namespace
}  // namespace weft
