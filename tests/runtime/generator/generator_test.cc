#include "runtime/generator/generator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/generator/sizing.h"
#include "runtime/text/text_stream.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr int kContext = 96;
constexpr const char* kModel = "tests/fixtures/models/llama-gptq";

template <typename T>
void Extend(std::vector<T>& to, const std::vector<T>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

class GeneratorTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    generator_ = Generator::Load({.model = kModel,
                                  .served_name = "bundled",
                                  .device = DeviceKind::kCpu,
                                  .threads = 1,
                                  .max_context = kContext,
                                  .max_batch_tokens = 16})
                     .value();
  }
  static void TearDownTestSuite() { generator_.reset(); }

  static GenerateRequest Request() {
    return {.inputs = {"It was a dark night, and"},
            .max_tokens = 24,
            .ignore_eos = true,
            .sampling = {.temperature = 1, .seed = 5}};
  }

  // All the chunks, joined.
  static absl::StatusOr<Chunk> Generate(const GenerateRequest& request) {
    Signal woken;
    WEFT_ASSIGN_OR_RETURN(auto generation, generator_->Start(request, {[&] { woken.Post(); }}));
    Chunk whole{.choices = std::vector<ChoiceDelta>(request.inputs.size() * request.n.value_or(1))};
    while (!whole.usage) {
      woken.Await();
      WEFT_ASSIGN_OR_RETURN(const std::optional<Chunk> chunk, generation->Poll());
      if (!chunk) continue;
      EXPECT_NE(chunk->provenance.has_value(), whole.provenance.has_value());
      if (chunk->provenance) whole.provenance = chunk->provenance;
      for (const auto& [input, logprobs] : chunk->prompt_logprobs) {
        Extend(whole.prompt_logprobs[input], logprobs);
      }
      for (const ChoiceDelta& delta : chunk->choices) {
        ChoiceDelta& choice = whole.choices.at(delta.index);
        EXPECT_EQ(choice.finish_reason, FinishReason::kNotFinished);
        choice.events.Add(delta.events);
        Extend(choice.token_ids, delta.token_ids);
        Extend(choice.logprobs, delta.logprobs);
        choice.finish_reason = delta.finish_reason;
      }
      whole.usage = chunk->usage;
    }
    return whole;
  }

  static ChoiceDelta Only(const GenerateRequest& request) {
    return Generate(request).value().choices.at(0);
  }

  static inline std::unique_ptr<Generator> generator_;
};

TEST_F(GeneratorTest, TextContinuesThePromptWithNoSpaceLost) {
  const GenerateRequest request = Request();
  const ChoiceDelta choice = Only(request);
  TokenIds ids = generator_->Tokenize(request.inputs[0], std::nullopt).value();
  Extend(ids, choice.token_ids);
  EXPECT_EQ(std::get<std::string>(request.inputs[0]) + choice.events.text(),
            generator_->Detokenize(ids, /*skip_special_tokens=*/true).value());
  EXPECT_EQ(choice.finish_reason, FinishReason::kLength);
}

TEST_F(GeneratorTest, TheSeedThatAReplyNamesRepeatsIt) {
  GenerateRequest request = Request();
  request.sampling.seed.reset();
  const Chunk first = Generate(request).value();
  EXPECT_LT(first.provenance->seed, uint64_t{1} << 53);
  request.sampling.seed = first.provenance->seed;
  EXPECT_EQ(Only(request).token_ids, first.choices[0].token_ids);
}

TEST_F(GeneratorTest, ChoicesDifferAndTheFirstIsTheRequestAlone) {
  GenerateRequest request = Request();
  request.n = 3;
  const Chunk reply = Generate(request).value();
  std::set<TokenIds> distinct;
  for (const ChoiceDelta& choice : reply.choices) distinct.insert(choice.token_ids);
  EXPECT_THAT(distinct, SizeIs(3));
  EXPECT_EQ(reply.choices[0].token_ids, Only(Request()).token_ids);
  EXPECT_EQ(reply.usage->completion_tokens, 3 * 24);
}

TEST_F(GeneratorTest, AStopTokenIsCountedButGivesNoText) {
  const ChoiceDelta free = Only(Request());
  GenerateRequest request = Request();
  request.stop_token_ids = {free.token_ids[0]};
  const ChoiceDelta stopped = Only(request);
  EXPECT_THAT(stopped.token_ids, ElementsAreArray(request.stop_token_ids));
  EXPECT_THAT(stopped.events.text(), IsEmpty());
  EXPECT_EQ(stopped.finish_reason, FinishReason::kStop);

  request.min_tokens = 10;
  EXPECT_GT(Only(request).token_ids.size(), 10);
}

TEST_F(GeneratorTest, TokensPastAStopStringAreNeverCounted) {
  const ChoiceDelta free = Only(Request());
  GenerateRequest request = Request();
  request.stop = {free.events.text().substr(15, 7)};
  const int64_t before = generator_->stats().generated_tokens;
  const Chunk reply = Generate(request).value();
  const ChoiceDelta& stopped = reply.choices[0];
  EXPECT_EQ(stopped.events.text(),
            free.events.text().substr(0, free.events.text().find(request.stop[0])));
  EXPECT_EQ(stopped.finish_reason, FinishReason::kStop);
  EXPECT_LT(stopped.token_ids.size(), free.token_ids.size());
  EXPECT_EQ(reply.usage->completion_tokens, stopped.token_ids.size());
  EXPECT_EQ(generator_->stats().generated_tokens - before, stopped.token_ids.size());

  request.min_tokens = 24;
  EXPECT_EQ(Only(request).events.text(), free.events.text());
}

TEST_F(GeneratorTest, MaxTokensIsClampedToTheContext) {
  for (const std::optional<int> max_tokens : {std::optional<int>(), std::optional(1 << 30)}) {
    GenerateRequest request = Request();
    request.max_tokens = max_tokens;
    const Usage usage = *Generate(request).value().usage;
    EXPECT_EQ(usage.prompt_tokens + usage.completion_tokens, kContext);
  }
}

TEST_F(GeneratorTest, ScoringAReplyGivesTheBitsThatSamplingGave) {
  GenerateRequest request = Request();
  request.logprobs = true;
  request.top_logprobs = 2;
  const ChoiceDelta sampled = Only(request);

  TokenIds ids = generator_->Tokenize(request.inputs[0], std::nullopt).value();
  const size_t first = ids.size() - 1;
  Extend(ids, sampled.token_ids);
  const Chunk scored =
      Generate(
          {.inputs = {ids}, .max_tokens = 0, .n = 2, .top_logprobs = 2, .prompt_logprobs = true})
          .value();
  ASSERT_THAT(scored.prompt_logprobs.at(0), SizeIs(ids.size() - 1));
  EXPECT_EQ(scored.usage->completion_tokens, 0);
  for (size_t index = 0; index < sampled.logprobs.size(); ++index) {
    const Logprob& again = scored.prompt_logprobs.at(0)[first + index];
    EXPECT_EQ(again.token_id, sampled.token_ids[index]);
    EXPECT_EQ(again.logprob, sampled.logprobs[index].logprob);
    EXPECT_EQ(again.top.at(1).logprob, sampled.logprobs[index].top.at(1).logprob);
  }
}

TEST_F(GeneratorTest, ResumingAnywhereGivesExactlyTheRest) {
  GenerateRequest request = Request();
  request.min_tokens = 3;
  request.sampling.repetition_penalty = 1.2f;
  request.sampling.frequency_penalty = 0.5f;
  request.sampling.temperature = 5;  // Hot enough for byte tokens, which split characters.
  request.sampling.top_k = 0;
  const std::string free = Only(request).events.text();
  const size_t last_word = free.rfind(' ');
  // One never comes, but holds text back; the other ends the reply.
  request.stop = {free.substr(0, free.find(' ', 10)) + "!", free.substr(last_word)};
  const Chunk whole = Generate(request).value();
  const ChoiceDelta& unbroken = whole.choices[0];

  const auto tokenizer = Tokenizer::Load(kModel).value();
  TextStream received(*tokenizer, generator_->Tokenize(request.inputs[0], std::nullopt).value(),
                      StopStrings(request.stop));
  std::string text;
  for (const int32_t token : unbroken.token_ids) {
    request.resume_token_ids.push_back(token);
    text += received.Push(token, request.resume_token_ids.size() > 3).text;
    const Chunk rest = Generate(request).value();
    TokenIds ids = request.resume_token_ids;
    Extend(ids, rest.choices[0].token_ids);
    EXPECT_EQ(ids, unbroken.token_ids);
    EXPECT_EQ(text + rest.choices[0].events.text(), unbroken.events.text());
    EXPECT_EQ(rest.choices[0].finish_reason, FinishReason::kStop);
    EXPECT_EQ(rest.usage->completion_tokens, whole.usage->completion_tokens);
  }
}

TEST_F(GeneratorTest, SaltsAndTenantsShareNoPages) {
  const auto cached = [](const char* tenant, const char* salt) {
    return Generate(
               {.inputs = {TokenIds(40, 9)}, .max_tokens = 1, .cache_salt = salt, .tenant = tenant})
        ->usage->cached_tokens;
  };
  EXPECT_EQ(cached("a", "b"), 0);
  EXPECT_EQ(cached("a", "b"), 32);
  EXPECT_EQ(cached("a", ""), 0);
  EXPECT_EQ(cached("", "b"), 0);
  EXPECT_EQ(cached("ab", ""), 0);
}

TEST_F(GeneratorTest, ARequestWithNothingToComputeEndsAtOnce) {
  const Chunk reply =
      Generate({.inputs = {TokenIds{5}}, .max_tokens = 0, .prompt_logprobs = true}).value();
  EXPECT_THAT(reply.prompt_logprobs, IsEmpty());
  EXPECT_EQ(reply.choices[0].finish_reason, FinishReason::kLength);
  EXPECT_EQ(reply.usage->prompt_tokens, 1);
}

TEST_F(GeneratorTest, BadRequestsNameTheFieldTheValueAndTheLimit) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  const std::string ok = "a";
  const std::vector<std::pair<GenerateRequest, std::string>> cases = {
      {{}, "set text, tokens or chat"},
      {{.inputs = {""}}, "text is empty"},
      {{.inputs = {TokenIds{}}}, "tokens.ids is empty"},
      {{.inputs = {Chat{}}}, "chat.messages is empty"},
      {{.inputs = {TokenIds(kContext, 5)}}, "prompt of 96 tokens; the limit is 95"},
      {{.inputs = {TokenIds{1, -1}}}, "tokens.ids[1] is -1, outside the vocabulary"},
      {{.inputs = {TokenIds{2048}}}, "it must be from 0 to 2047"},
      {{.inputs = {ok}, .max_tokens = -1}, "max_tokens is -1; it must be at least 0"},
      {{.inputs = {ok}, .max_tokens = 2, .min_tokens = 3}, "min_tokens is 3; it must be at most"},
      {{.inputs = {ok}, .stop = {"a", ""}}, "stop[1] has 0 bytes"},
      {{.inputs = {ok}, .stop = {"\xC3"}}, "stop[0] is not valid UTF-8"},
      {{.inputs = {ok}, .stop_token_ids = {9999}}, "stop_token_ids[0] is 9999"},
      {{.inputs = {ok}, .n = 0}, "n is 0; it must be from 1 to 128"},
      {{.inputs = {ok}, .logprobs = true, .top_logprobs = 21}, "top_logprobs is 21"},
      {{.inputs = {ok}, .top_logprobs = 1}, "unless logprobs or prompt_logprobs"},
      {{.inputs = {ok}, .priority = 101}, "priority is 101; it must be from -100 to 100"},
      {{.inputs = {ok}, .cache_salt = std::string(1025, 's')}, "cache_salt has 1025 bytes"},
      {{.inputs = {ok}, .resume_token_ids = {1}}, "resume_token_ids needs sampling.seed"},
      {{.inputs = {ok}, .n = 2, .resume_token_ids = {1}}, "n is 2; it must be 1 with"},
      {{.inputs = {ok}, .resume_token_ids = {-1}, .sampling = {.seed = 1}},
       "resume_token_ids[0] is -1"},
      {{.inputs = {ok}, .resume_token_ids = TokenIds(kContext, 1), .sampling = {.seed = 1}},
       "resume_token_ids has 96 entries"},
      {{.inputs = {ok}, .template_time = -1}, "template_time is -1"},
      {{.inputs = {ok}, .sampling = {.temperature = kNaN}}, "sampling.temperature is nan"},
      {{.inputs = {ok}, .sampling = {.top_k = -2}}, "sampling.top_k is -2"},
      {{.inputs = {ok}, .sampling = {.top_p = 2}}, "sampling.top_p is 2; it must be from 0 to 1"},
      {{.inputs = {ok}, .sampling = {.min_p = 2}}, "sampling.min_p is 2; it must be from 0 to 1"},
      {{.inputs = {ok}, .sampling = {.repetition_penalty = 0}}, "sampling.repetition_penalty is 0"},
      {{.inputs = {ok}, .sampling = {.presence_penalty = 3}}, "sampling.presence_penalty is 3"},
      {{.inputs = {ok}, .sampling = {.frequency_penalty = kNaN}},
       "sampling.frequency_penalty is nan"},
      {{.inputs = {ok}, .sampling = {.logit_bias = {{2048, 1}}}},
       "sampling.logit_bias has the token id 2048"},
      {{.inputs = {ok}, .sampling = {.logit_bias = {{3, kNaN}}}}, "sampling.logit_bias[3] is nan"},
  };
  for (const auto& [request, message] : cases) {
    const absl::Status status = Generate(request).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr(message));
    EXPECT_EQ(FieldError::Of(status).has_value(), !request.inputs.empty()) << status;
  }
  EXPECT_TRUE(absl::IsNotFound(Generate({.model = "other", .inputs = {ok}}).status()));
  EXPECT_TRUE(
      absl::IsFailedPrecondition(Generate({.inputs = {ok}, .expected_fingerprint = "0"}).status()));
}

TEST(FingerprintTest, ChangesWithWhateverChangesAReplyAndNothingElse) {
  const ScratchFolder folder;
  folder.CopyFrom(kModel);
  const auto fingerprint = [&](GeneratorOptions options) {
    options.model = folder.path();
    options.device = DeviceKind::kCpu;
    return Generator::Load(options).value()->info().fingerprint;
  };
  const std::string usual = fingerprint({.threads = 1});
  EXPECT_EQ(fingerprint({.threads = 2, .kv_cache_tokens = 64, .max_batch_tokens = 8}), usual);
  EXPECT_NE(fingerprint({.max_context = 100}), usual);
  EXPECT_NE(fingerprint({.int8_kv_cache = true}), usual);
  EXPECT_NE(fingerprint({.weights = {.head_dtype = HeadDType::kInt8}}), usual);
  folder.Patch("tokenizer.json", R"({"model": {"merges": []}})");
  const std::string with_no_merges = fingerprint({});
  EXPECT_NE(with_no_merges, usual);
  std::filesystem::create_directory(folder.path() / "additional_chat_templates");
  folder.Write("additional_chat_templates/tool_use.jinja", "{{ tools }}");
  EXPECT_NE(fingerprint({}), with_no_merges);
}

// 1 MiB a page.
const CachePlan kPlain = {.page_bytes = 1 << 20};
constexpr Traits kGpuTraits = CudaTraits(DType::kF16);
constexpr BatchLimits kLimits = {.tokens = 512, .sequences = 64, .context = 4096};
constexpr DeviceMemory kMemory = {.total = size_t{1000} << 20, .available = size_t{400} << 20};

TEST(SizingTest, ThePoolTakesItsShareOfMemoryAndNoMoreThanItCanUse) {
  EXPECT_EQ(PlanPages({}, kLimits, kPlain, kCpuTraits, kMemory).value(), 100);
  EXPECT_EQ(
      PlanPages({.gpu_memory_fraction = 0.6875}, kLimits, kPlain, kGpuTraits, kMemory).value(), 87);
  EXPECT_EQ(PlanPages({.gpu_memory_fraction = 1}, kLimits, kPlain, kGpuTraits, kMemory).value(),
            400 - 64);
  EXPECT_EQ(PlanPages({}, {64, 2, 40}, kPlain, kCpuTraits, kMemory).value(), 6);
}

TEST(SizingTest, WindowsAndStatesComeOutOfTheSameBudget) {
  const CachePlan windowed = {.layout = {.tables = {0, 64, 64}}, .page_bytes = 1 << 20};
  const CachePlan hybrid = {.layout = {.state_pages = 10}, .page_bytes = 1 << 20};
  const auto pages = [](const GeneratorOptions& options, const BatchLimits& limits,
                        const CachePlan& plan) {
    return PlanPages(options, limits, plan, kCpuTraits, kMemory).value_or(0);
  };
  // So many tokens fit in every layer, and a state with one snapshot beside them.
  EXPECT_EQ(pages({.kv_cache_tokens = 1600}, kLimits, kPlain), 100);
  EXPECT_EQ(pages({.kv_cache_tokens = 1600}, kLimits, windowed), 300);
  EXPECT_EQ(pages({.kv_cache_tokens = 1600}, kLimits, hybrid), 120);
  EXPECT_EQ(pages({}, {64, 2, 40}, hybrid), 2 * (3 + 4 * 10));

  // The budget is 100 pages, of which the two windows take 10, as does the state.
  for (const CachePlan& plan : {windowed, hybrid}) {
    EXPECT_EQ(pages({.max_context = 1440}, {512, 64, 1440}, plan), 100);
    EXPECT_EQ(pages({.max_context = 1441}, {512, 64, 1441}, plan), 0);
    EXPECT_EQ(TokensHeld(plan.layout, 300, 1440), 3 * 1440);
  }
  EXPECT_EQ(TokensHeld(kPlain.layout, 300, 99), 300 * kPageTokens);
}

TEST(SizingTest, WhatCannotBeMetIsRefusedWithTheFigures) {
  const auto refusal = [](const GeneratorOptions& options) {
    return std::string(PlanPages(options, kLimits, kPlain, kCpuTraits, kMemory).status().message());
  };
  EXPECT_THAT(refusal({.max_context = 4096}), HasSubstr("--max-context 4096 needs 256.0 MiB"));
  EXPECT_THAT(refusal({.kv_cache_tokens = 8000}), HasSubstr("needs 500.0 MiB, and 400.0 MiB"));

  const ModelConfig config{.context = 2048};
  EXPECT_FALSE(PlanBatches({.max_context = 2049}, config, kCpuTraits).ok());
  EXPECT_FALSE(PlanBatches({.max_context = 100, .kv_cache_tokens = 99}, config, kCpuTraits).ok());
  EXPECT_FALSE(PlanBatches({.max_batch_tokens = 4, .max_running = 5}, config, kCpuTraits).ok());
  EXPECT_FALSE(PlanBatches({.max_batch_tokens = 1 << 30}, config, kCpuTraits).ok());
  EXPECT_FALSE(PlanBatches({.max_running = 1 << 30}, config, kCpuTraits).ok());
  EXPECT_EQ(PlanBatches({.kv_cache_tokens = 99}, config, kCpuTraits)->context, 99);
}

}  // namespace
}  // namespace weft
