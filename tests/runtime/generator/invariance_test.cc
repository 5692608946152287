// The invariance rule, through a whole model: any schedule equals each request run alone.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "runtime/engine/scheduler.h"
#include "runtime/generator/device_model.h"
#include "runtime/model/families/families.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/engine/drive.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

// Reaches into a third attention piece, and ends one token short of a page.
constexpr int kLongPrompt = 2 * 256 + kPageTokens - 1;
constexpr int kTopLogprobs = 3;

// Every token and every logprob's bits, in order.
using Trace = std::vector<uint32_t>;

struct Outcome {
  std::vector<Trace> traces;
  EngineStats stats;
  CacheLayout layout;
};

// A long request between short ones, which between them use every kind of sampling.
std::vector<SequenceSpec> Requests(int vocabulary, bool alone) {
  Random random(1);
  std::vector<SequenceSpec> specs = {
      {.max_tokens = 5},
      {.max_tokens = 6, .sampling = {.temperature = 1, .top_p = 0.9f, .presence_penalty = 1}},
      {.max_tokens = 6,
       .min_tokens = 3,
       .stop_tokens = {4, 5},
       .biases = {{9, 2}},
       .sampling = {.temperature = 0.8f, .top_k = 20, .repetition_penalty = 1.3f}},
      {.max_tokens = 6, .sampling = {.temperature = 1.5f, .min_p = 0.05f, .frequency_penalty = 1}},
  };
  const std::vector<int> lengths = {1, kLongPrompt, 30, 14};
  for (size_t index = 0; index < specs.size(); ++index) {
    SequenceSpec& spec = specs[index];
    std::vector<int32_t> prompt(lengths[index]);
    for (int32_t& token : prompt) token = random.Below(vocabulary);
    spec.prompt = prompt;
    spec.seed = random.Bits();
    spec.logprobs = true;
    spec.score_prompt = index == 2;
    spec.top_logprobs = kTopLogprobs;
  }
  // The last shares two pages with the long one, in any schedule but the one that runs each alone.
  specs.push_back(specs[1]);
  specs.back().prompt = std::vector(specs[1].prompt.begin(), &specs[1].prompt[2 * kPageTokens + 3]);
  if (alone) specs.back().salt = "alone";
  return specs;
}

void Record(const SampleResult& result, Trace& trace) {
  const auto add = [&trace](TokenLogprob entry) {
    trace.push_back(entry.token);
    trace.push_back(std::bit_cast<uint32_t>(entry.logprob));
  };
  add(result.chosen);
  std::for_each_n(result.top.begin(), kTopLogprobs, add);
}

class InvarianceTest : public DeviceTest {
 protected:
  // Requests arrive in `order`, each up to `longest_gap` steps after the one before.
  Outcome Serve(const GeneratorOptions& options, const std::vector<int32_t>& order,
                int longest_gap) {
    const int vocabulary = ModelFiles::Open(options.model).value().config.vocabulary;
    return Serve(options, Requests(vocabulary, options.max_running == 1), order, longest_gap);
  }

  Outcome Serve(const GeneratorOptions& options, const std::vector<SequenceSpec>& specs,
                const std::vector<int32_t>& order, int longest_gap) {
    const ModelFiles files = ModelFiles::Open(options.model).value();
    const auto device = DeviceModel::Load(OpenAnother(*options.threads), files, options).value();
    SchedulerOptions scheduling = device->scheduling(options);
    if (crowded_) {
      // Room for the long prompt, a short one and a page: one of them soon needs another.
      const CacheLayout& layout = scheduling.layout;
      scheduling.pages = static_cast<int>(layout.PagesAt(kLongPrompt) + layout.PagesAt(1)) + 1;
      scheduling.limits.context = kLongPrompt + 2 * kPageTokens;
    }
    Scheduler scheduler(scheduling);
    std::vector<Trace> traces(specs.size());
    int long_reply = 0;
    const auto step = [&] {
      for (const SequenceEvent& event : Drive(scheduler, *device->pipeline)) {
        if (event.kind == SequenceEvent::Kind::kStarted) continue;
        Record(event.result, traces[order[event.sequence]]);
        // With windows or a state, pages may never run out, so it is also made to start over.
        if (crowded_ && order[event.sequence] == 1 && ++long_reply == 4)
          scheduler.Vacate(event.sequence);
      }
    };
    for (SequenceId id = 0; id < order.size(); ++id) {
      scheduler.Add(id, specs[order[id]], {});
      for (int gap = random_.Below(longest_gap + 1); gap > 0; --gap) step();
    }
    while (!scheduler.idle()) step();
    return {traces, scheduler.stats(), scheduling.layout};
  }

  void Check(const std::string& model, Quantize quantize) {
    folder_.CopyFrom("tests/fixtures/" + model);
    if (ReadBlueprint(folder_.path()).value().config.context < 1024) {
      folder_.Patch("config.json", R"({"max_position_embeddings": 1024})");
    }
    GeneratorOptions options{.model = folder_.path(),
                             .proof_tokens = 1,
                             .threads = 1,
                             .weights = {.quantize = quantize},
                             .kv_cache_tokens = 1024,
                             .max_batch_tokens = 1024,
                             .max_running = 1};
    const Outcome alone = Serve(options, {0, 1, 2, 3, 4}, 0);

    const int schedules = GetParam().kind == DeviceKind::kCpu ? 6 : 2;
    for (int schedule = 0; schedule < schedules; ++schedule) {
      options.threads = 1 + random_.Below(4);
      const bool at_once = schedule == 0;
      options.max_running = at_once ? 5 : 2 + random_.Below(3);
      options.max_batch_tokens = 5 + random_.Below(schedule % 2 == 0 ? 40 : 300);
      const Outcome together = Serve(options, random_.Permutation(5), at_once ? 0 : 2);
      EXPECT_EQ(together.traces, alone.traces)
          << "batches of " << *options.max_batch_tokens << " on " << *options.threads << " threads";
      // Nobody keeps a state at a parting that is not yet known.
      if (!at_once && alone.layout.state_pages > 0) continue;
      EXPECT_LT(together.stats.computed_tokens, alone.stats.computed_tokens) << "no cache hit";
    }

    crowded_ = true;
    options.max_batch_tokens = 1024;
    const Outcome crowded = Serve(options, {3, 1, 2, 0, 4}, 0);
    const bool is_plain = !crowded.layout.has_windows() && crowded.layout.state_pages == 0;
    EXPECT_TRUE(crowded.stats.preemptions > 0 || !is_plain);
    EXPECT_EQ(crowded.traces, alone.traces);
  }

  void CheckSpeculation(const std::filesystem::path& folder) {
    GeneratorOptions options{.model = folder,
                             .proof_tokens = 1,
                             .threads = 2,
                             .kv_cache_tokens = 1024,
                             .max_draft_tokens = 0};
    std::vector<SequenceSpec> specs(2, {.prompt = {5, 6, 7, 5, 6, 7, 5, 6, 7},
                                        .max_tokens = 40,
                                        .logprobs = true,
                                        .top_logprobs = kTopLogprobs});
    specs[1].sampling = {.temperature = 1, .top_k = 2};
    const Outcome plain = Serve(options, specs, {0, 1}, 0);
    options.max_draft_tokens = 8;
    const Outcome drafted = Serve(options, specs, {0, 1}, 0);

    EXPECT_EQ(drafted.traces, plain.traces);
    EXPECT_EQ(plain.stats.draft_tokens, 0);
    EXPECT_GT(drafted.stats.accepted_draft_tokens, 0);
    EXPECT_LT(drafted.stats.accepted_draft_tokens, drafted.stats.draft_tokens);
  }

  // A random model never repeats itself, so this one's tied table keeps only the tokens 5 to 7.
  std::filesystem::path Repetitive(const std::string& model) {
    folder_.CopyFrom("tests/fixtures/" + model);
    RawTensors tensors = folder_.ReadTensors();
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with("embed_tokens.weight")) continue;
      const size_t row = tensor.bytes.size() / tensor.shape[0];
      std::string bytes(tensor.bytes.size(), 0);
      tensor.bytes = bytes.replace(5 * row, 3 * row, tensor.bytes, 5 * row, 3 * row);
    }
    folder_.WriteTensors(tensors);
    return folder_.path();
  }

  ScratchFolder folder_;
  Random random_{7};
  bool crowded_ = false;
};

TEST_P(InvarianceTest, QuantizedLlama) { Check("models/llama-bf16", Quantize::kInt4); }

TEST_P(InvarianceTest, FloatGptJ) { Check("models/gptj-f16", Quantize::kNone); }

// An expert gets one row in decoding, and hundreds when the long prompt is computed in one step.
TEST_P(InvarianceTest, Mxfp4Experts) { Check("formats/gpt-oss-mxfp4", Quantize::kNone); }

TEST_P(InvarianceTest, ActOrderExperts) { Check("formats/gptq-experts", Quantize::kNone); }

// Two shapes of head, and layers that read others' keys.
TEST_P(InvarianceTest, Windows) { Check("families/gemma4-per-layer", Quantize::kNone); }

TEST_P(InvarianceTest, RecurrentState) { Check("families/qwen3.5", Quantize::kNone); }

TEST_P(InvarianceTest, LatentAttention) { Check("families/deepseek-v3", Quantize::kNone); }

TEST_P(InvarianceTest, Speculation) { CheckSpeculation("tests/fixtures/models/llama-gptq"); }

TEST_P(InvarianceTest, SpeculationInWindows) {
  CheckSpeculation(Repetitive("families/gemma3-text"));
}

TEST_P(InvarianceTest, SpeculationWithRecurrentState) {
  CheckSpeculation(Repetitive("families/qwen3.5"));
}

WEFT_TEST_ON_DEVICES(InvarianceTest);

}  // namespace
}  // namespace weft
