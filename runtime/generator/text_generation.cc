#include "runtime/generator/text_generation.h"

#include <algorithm>
#include <utility>

#include "runtime/base/status.h"

namespace weft {

TextGeneration::TextGeneration(const Shared& shared, const GenerateRequest& request,
                               const TokenIds& prompt, Provenance provenance,
                               Outbox::Clock::time_point arrived)
    : shared_(shared),
      logprobs_(request.logprobs),
      top_logprobs_(request.top_logprobs),
      min_tokens_(request.min_tokens),
      arrived_(arrived),
      choices_(request.n.value_or(1),
               {TextStream(shared.tokenizer, prompt, StopStrings(request.stop))}),
      unsent_provenance_(std::move(provenance)),
      usage_{.prompt_tokens = static_cast<int>(prompt.size())} {}

TextGeneration::~TextGeneration() {
  if (!outbox_) return;
  outbox_->StopWaking();
  for (size_t index = 0; index < choices_.size(); ++index) {
    if (!choices_[index].finished) shared_.engine.Cancel(first_sequence_ + index);
  }
}

absl::Status TextGeneration::Submit(std::vector<SequenceSpec> specs,
                                    const std::function<void()>& wake) {
  FinishReason uncomputed = FinishReason::kLength;
  if (!specs.empty() && !specs[0].resumed.empty()) {
    uncomputed = Replay(specs[0]);
    if (uncomputed != FinishReason::kNotFinished) specs.clear();
  }
  const size_t computed = specs.size();
  auto outbox = std::make_shared<Outbox>(wake);
  WEFT_ASSIGN_OR_RETURN(first_sequence_, shared_.engine.Submit(std::move(specs), outbox));
  outbox_ = std::move(outbox);
  unfinished_ = static_cast<int>(choices_.size());
  for (size_t index = computed; index < choices_.size(); ++index) {
    Finish(choices_[index], uncomputed);
  }
  if (computed == 0) wake();
  return absl::OkStatus();
}

FinishReason TextGeneration::Replay(const SequenceSpec& spec) {
  Choice& choice = choices_[0];
  FinishReason finish = FinishReason::kNotFinished;
  for (const int32_t token : spec.resumed) {
    usage_.completion_tokens = ++choice.tokens;
    if (std::ranges::count(spec.stop_tokens, token) > 0 ||
        choice.text.Push(token, choice.tokens > min_tokens_).stopped) {
      finish = FinishReason::kStop;
      break;
    }
    if (choice.tokens == spec.max_tokens) finish = FinishReason::kLength;
  }
  // What was held back went out with the last token.
  if (finish != FinishReason::kNotFinished) choice.text.Finish();
  return finish;
}

absl::StatusOr<std::optional<Chunk>> TextGeneration::Poll() {
  if (ended_) return std::nullopt;
  outbox_->Take(taken_);
  const auto& [events, paused, error] = taken_;
  for (const SequenceId id : paused) shared_.engine.Unpause(id);
  Chunk chunk;
  for (const SequenceEvent& event : events) {
    const bool finished = choices_[event.sequence - first_sequence_].finished;
    if (event.kind == SequenceEvent::Kind::kFailed && !finished) {
      ended_ = Outbox::Clock::now();
      return absl::InternalError("the model gave logits that are not finite");
    }
    Apply(event, chunk);
  }
  for (size_t index = 0; index < choices_.size(); ++index) {
    ChoiceDelta& delta = choices_[index].unsent;
    if (delta.token_ids.empty() && delta.finish_reason == FinishReason::kNotFinished) continue;
    delta.index = static_cast<int>(index);
    chunk.choices.push_back(std::exchange(delta, {}));
  }

  if (unfinished_ == 0 || !error.ok()) ended_ = Outbox::Clock::now();
  if (unfinished_ == 0) {
    chunk.usage = usage_;
  } else if (!error.ok()) {
    return error;
  } else if (chunk.choices.empty() && chunk.prompt_logprobs.empty()) {
    return std::nullopt;
  }
  chunk.provenance = std::exchange(unsent_provenance_, std::nullopt);
  if (chunk.provenance) shared_.totals.prompt += usage_.prompt_tokens;
  return chunk;
}

void TextGeneration::Apply(const SequenceEvent& event, Chunk& chunk) {
  Choice& choice = choices_[event.sequence - first_sequence_];
  if (choice.finished) return;
  if (event.sequence == first_sequence_) {
    shared_.totals.cached +=
        event.cached_tokens - std::exchange(usage_.cached_tokens, event.cached_tokens);
  }

  if (event.kind == SequenceEvent::Kind::kScored) {
    chunk.prompt_logprobs.push_back(Describe(event.result));
  } else {
    const int32_t token = event.result.chosen.token;
    choice.unsent.token_ids.push_back(token);
    if (logprobs_) choice.unsent.logprobs.push_back(Describe(event.result));
    ++choice.tokens;
    ++usage_.completion_tokens;
    ++shared_.totals.generated;
    if (event.finish != FinishReason::kStop) {
      const TextStream::Piece piece = choice.text.Push(token, choice.tokens > min_tokens_);
      choice.unsent.text += piece.text;
      if (piece.stopped) {
        shared_.engine.Cancel(event.sequence);
        return Finish(choice, FinishReason::kStop);
      }
    }
  }
  if (event.finish != FinishReason::kNotFinished) Finish(choice, event.finish);
}

void TextGeneration::Finish(Choice& choice, FinishReason reason) {
  choice.unsent.text += choice.text.Finish();
  choice.unsent.finish_reason = reason;
  choice.finished = true;
  --unfinished_;
}

Logprob TextGeneration::Describe(const SampleResult& result) const {
  const auto entry = [this](TokenLogprob token) {
    return Logprob{token.token, token.logprob,
                   std::string(shared_.tokenizer.TokenBytes(token.token))};
  };
  Logprob logprob = entry(result.chosen);
  for (int rank = 0; rank < top_logprobs_; ++rank) logprob.top.push_back(entry(result.top[rank]));
  return logprob;
}

RequestSummary TextGeneration::summary() const {
  const Outbox::Times times = outbox_->times();
  const auto end = ended_.value_or(Outbox::Clock::now());
  const auto started = std::min(times.started.value_or(end), end);
  const auto first_token = std::min(times.first_token.value_or(end), end);
  return {usage_, started - arrived_, first_token - started, end - first_token};
}

}  // namespace weft
