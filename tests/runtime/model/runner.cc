#include "tests/runtime/model/runner.h"

#include <chrono>
#include <string>
#include <utility>

#include "runtime/base/status.h"
#include "runtime/generator/adapter_set.h"
#include "tests/support/signal.h"

namespace weft {

GeneratorOptions OptionsFor(int context, const WeightOptions& weights) {
  return {.proof_tokens = 2,  // The simulator is slow.
          .threads = 2,
          .weights = weights,
          .kv_cache_tokens = context,
          .max_batch_tokens = context,
          .max_running = 1};
}

absl::StatusOr<std::unique_ptr<DeviceModel>> LoadModel(const ModelFiles& files, Backend& backend,
                                                       const GeneratorOptions& options) {
  return DeviceModel::Load({&backend, [](Backend* /*borrowed*/) {}}, files, options);
}

absl::StatusOr<std::unique_ptr<DeviceModel>> LoadModel(const std::filesystem::path& folder,
                                                       Backend& backend,
                                                       const GeneratorOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(folder));
  return LoadModel(files, backend, options);
}

Runner::Runner(std::unique_ptr<DeviceModel> device, const GeneratorOptions& options)
    : device_(std::move(device)),
      engine_(*device_->pipeline,
              {.scheduler = device_->scheduling(options),
               .max_queue = options.max_queue,
               .max_queue_tokens = options.max_queue_tokens,
               .stall_timeout = std::chrono::hours(1)},
              [] { return std::string("the back end failed"); }) {
  if (options.adapters.initial.empty()) return;
  AdapterSet set(*device_, {}, std::nullopt);
  set.LoadInitial(options.adapters.initial).IgnoreError();
  const auto served = set.Find(options.adapters.initial[0].name).value();
  adapter_ = {served, served->weights.get()};
}

std::vector<SampleResult> Runner::Score(std::span<const int32_t> text, int top_logprobs) {
  return Run({.prompt = std::vector(text.begin(), text.end()),
              .score_prompt = true,
              .top_logprobs = top_logprobs});
}

std::vector<int32_t> Runner::Greedy(std::span<const int32_t> prompt, int count) {
  std::vector<int32_t> reply;
  for (const SampleResult& result :
       Run({.prompt = std::vector(prompt.begin(), prompt.end()), .max_tokens = count})) {
    reply.push_back(result.chosen.token);
  }
  return reply;
}

std::vector<SampleResult> Runner::Run(SequenceSpec spec) {
  using Kind = SequenceEvent::Kind;
  spec.adapter = adapter_;
  Signal woken;
  const auto outbox = std::make_shared<Outbox>([&woken] { woken.Post(); });
  const SequenceId id = engine_.Submit({std::move(spec)}, outbox).value();
  std::vector<SampleResult> results;
  Outbox::Contents taken;
  for (bool ended = false; !ended;) {
    woken.Await();
    outbox->Take(taken);
    engine_.Unpause(id);
    ended = !taken.error.ok();
    for (const SequenceEvent& event : taken.events) {
      if (event.kind == Kind::kStarted) continue;
      const bool has_result = event.kind == Kind::kScored || event.kind == Kind::kSampled;
      if (has_result) results.push_back(event.result);
      ended = ended || !has_result || event.finish != FinishReason::kNotFinished;
    }
  }
  outbox->StopWaking();
  return results;
}

}  // namespace weft
