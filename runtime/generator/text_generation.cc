#include "runtime/generator/text_generation.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "runtime/base/field_error.h"
#include "runtime/base/status.h"

namespace weft {

namespace {

// A reply to a chat is a text of its own, unless it goes on with the last message.
bool ContinuesPrompt(const Input& input) {
  const auto* chat = std::get_if<Chat>(&input);
  return chat == nullptr || chat->continue_final_message;
}

// Each choice of each turn gives its calls ids of its own, which a repeated request gets again.
uint64_t CallIdSeed(uint64_t seed, const TokenIds& prompt) {
  return XXH3_64bits_withSeed(prompt.data(), prompt.size() * sizeof(int32_t), seed);
}

}  // namespace

TextGeneration::TextGeneration(const Shared& shared, const GenerateRequest& request,
                               std::vector<TokenIds> prompts,
                               std::span<const std::shared_ptr<const ReplyPlan>> plans,
                               Provenance provenance, Outbox::Clock::time_point arrived)
    : shared_(shared),
      prompts_(std::move(prompts)),
      choices_per_prompt_(request.n.value_or(1)),
      logprobs_(request.logprobs),
      top_logprobs_(request.top_logprobs),
      min_tokens_(request.min_tokens),
      arrived_(arrived),
      progress_(prompts_.size()),
      unsent_provenance_(std::move(provenance)) {
  const StopStrings stop_strings(request.stop);
  for (size_t index = 0; index < prompts_.size(); ++index) {
    std::span<const int32_t> before;
    // A constrained answer keeps a leading space, which its constraint has counted.
    const bool is_constrained = request.constraint.kind != Constraint::Kind::kNone;
    if (is_constrained || ContinuesPrompt(request.inputs[index])) before = prompts_[index];
    const TextStream text(shared.tokenizer, before, stop_strings);
    const uint64_t id_seed = CallIdSeed(unsent_provenance_->seed, prompts_[index]);
    for (int count = 0; count < choices_per_prompt_; ++count) {
      choices_.push_back({text, ReplyParser(plans[index], id_seed + choices_.size())});
    }
    usage_.prompt_tokens += static_cast<int>(prompts_[index].size());
  }
}

TextGeneration::~TextGeneration() {
  if (!outbox_) return;
  outbox_->StopWaking();
  for (size_t offset = 0; offset < choice_of_.size(); ++offset) {
    if (!choices_[choice_of_[offset]].finished) shared_.engine.Cancel(first_sequence_ + offset);
  }
}

absl::Status TextGeneration::Submit(SequenceSpecs work, const Reader& reader) {
  FinishReason uncomputed = FinishReason::kLength;
  if (!work.specs.empty() && !work.specs[0].resumed.empty()) {
    uncomputed = Replay(work.specs[0]);
    if (uncomputed != FinishReason::kNotFinished) work = {};
  }
  choice_of_ = std::move(work.choices);
  for (size_t offset = 0; offset < choice_of_.size(); ++offset) {
    if (!work.specs[offset].score_prompt) continue;
    const int prompt = choice_of_[offset] / choices_per_prompt_;
    progress_[prompt].unscored_tokens = prompts_[prompt].size() - 1;
  }
  auto outbox = std::make_shared<Outbox>(reader.wake, reader.unread);
  WEFT_ASSIGN_OR_RETURN(first_sequence_, shared_.engine.Submit(std::move(work.specs), outbox));
  outbox_ = std::move(outbox);
  unfinished_ = static_cast<int>(choices_.size());
  for (int index = 0; index < std::ssize(choices_); ++index) {
    if (!std::ranges::binary_search(choice_of_, index)) Finish(choices_[index], uncomputed);
  }
  if (choice_of_.empty()) reader.wake();
  return absl::OkStatus();
}

FinishReason TextGeneration::Replay(const SequenceSpec& spec) {
  Choice& choice = choices_[0];
  FinishReason finish = FinishReason::kNotFinished;
  ReplyEvents sent_before;
  for (const int32_t token : spec.resumed) {
    usage_.completion_tokens = ++choice.tokens;
    if (std::ranges::count(spec.stop_tokens, token) > 0 || Read(choice, token, sent_before)) {
      finish = FinishReason::kStop;
      break;
    }
    if (choice.tokens == spec.max_tokens) finish = FinishReason::kLength;
  }
  // What was held back went out with the last token.
  if (finish != FinishReason::kNotFinished) {
    choice.parser.Push(choice.text.Finish(), sent_before);
    choice.parser.Finish(sent_before);
  }
  return finish;
}

absl::StatusOr<std::optional<Chunk>> TextGeneration::Poll() {
  if (ended_) return std::nullopt;
  outbox_->Take(taken_);
  auto& [events, paused, error] = taken_;
  if (paused) shared_.engine.Unpause(first_sequence_);
  Chunk chunk;
  for (const SequenceEvent& event : events) error.Update(Apply(event, chunk));
  AddUnsent(chunk);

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

absl::Status TextGeneration::Apply(const SequenceEvent& event, Chunk& chunk) {
  const int index = choice_of_[event.sequence - first_sequence_];
  const int prompt = index / choices_per_prompt_;
  Choice& choice = choices_[index];
  if (choice.finished) return absl::OkStatus();
  if (event.kind == SequenceEvent::Kind::kFailed) {
    return absl::InternalError("the model gave logits that are not finite");
  }
  if (event.kind == SequenceEvent::Kind::kStuck) {
    return InvalidField("constraint", "allows no token of the model's vocabulary to come next");
  }
  if (index % choices_per_prompt_ == 0) {
    const int more =
        event.cached_tokens - std::exchange(progress_[prompt].cached_tokens, event.cached_tokens);
    usage_.cached_tokens += more;
    shared_.totals.cached += more;
  }

  FinishReason finish = event.finish;
  if (event.kind == SequenceEvent::Kind::kScored) {
    chunk.prompt_logprobs[prompt].push_back(Describe(event.result));
    --progress_[prompt].unscored_tokens;
  } else {
    const int32_t token = event.result.chosen.token;
    choice.unsent.token_ids.push_back(token);
    if (logprobs_) choice.unsent.logprobs.push_back(Describe(event.result));
    ++choice.tokens;
    ++usage_.completion_tokens;
    ++shared_.totals.generated;
    if (event.finish != FinishReason::kStop && Read(choice, token, choice.unsent.events)) {
      shared_.engine.Cancel(event.sequence);
      finish = FinishReason::kStop;
    }
  }
  if (finish != FinishReason::kNotFinished) Finish(choice, finish);
  return absl::OkStatus();
}

bool TextGeneration::Read(Choice& choice, int32_t token, ReplyEvents& events) {
  const bool was_reasoning = choice.parser.is_reasoning();
  const TextStream::Piece piece = choice.text.Push(token, choice.tokens > min_tokens_);
  choice.parser.Push(piece, events);
  // Reasoning comes first, so it has all the tokens so far, those of its markers included.
  if (was_reasoning || choice.parser.is_reasoning()) {
    usage_.reasoning_tokens +=
        choice.tokens - std::exchange(choice.reasoning_tokens, choice.tokens);
  }
  return piece.stopped;
}

void TextGeneration::AddUnsent(Chunk& chunk) {
  for (int index = 0; index < std::ssize(choices_); ++index) {
    ChoiceDelta& delta = choices_[index].unsent;
    if (delta.token_ids.empty() && delta.finish_reason == FinishReason::kNotFinished) continue;
    const PromptProgress& prompt = progress_[index / choices_per_prompt_];
    if (prompt.unscored_tokens > 0) continue;
    delta.index = index;
    delta.cached_tokens = prompt.cached_tokens;
    chunk.choices.push_back(std::exchange(delta, {}));
  }
}

void TextGeneration::Finish(Choice& choice, FinishReason reason) {
  ChoiceDelta& delta = choice.unsent;
  delta.stop_string = choice.text.stop_string();
  choice.parser.Push(choice.text.Finish(), delta.events);
  choice.parser.Finish(delta.events);
  delta.finish_reason = reason;
  delta.awaits_tool_results = reason == FinishReason::kStop && choice.parser.has_whole_calls();
  choice.finished = true;
  --unfinished_;
}

Logprob TextGeneration::Describe(const SampleResult& result) const {
  const auto entry = [this](TokenLogprob token, int rank) {
    return Logprob{.token_id = token.token,
                   .logprob = token.logprob,
                   .bytes = std::string(shared_.tokenizer.TokenBytes(token.token)),
                   .rank = rank};
  };
  Logprob logprob = entry(result.chosen, result.rank);
  for (int i = 0; i < top_logprobs_; ++i) logprob.top.push_back(entry(result.top[i], i + 1));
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
