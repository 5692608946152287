#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "kernels/check.h"
#include "kernels/tensor.h"

namespace weft {

Scheduler::Scheduler(const BatchLimits& limits, int pages)
    : limits_(limits), pool_(pages), free_slots_(limits.sequences) {
  WEFT_CHECK(CeilDiv(limits.context, kPageTokens) <= pages && limits.sequences <= limits.tokens);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Scheduler::Add(SequenceId id, SequenceSpec spec) {
  WEFT_CHECK(std::ssize(spec.prompt) + spec.max_tokens <= limits_.context);
  waiting_.try_emplace(waiting_.end(), id, std::move(spec), pool_);
}

void Scheduler::Cancel(SequenceId id) {
  if (const auto entry = running_.find(id); entry != running_.end()) {
    free_slots_.push_back(entry->second.slot());
    running_.erase(entry);
  } else {
    waiting_.erase(id);
  }
}

bool Scheduler::Schedule(Batch& batch, std::vector<SequenceEvent>& events) {
  WEFT_CHECK(incomplete_batches() <= 1);
  batch.Clear();
  claims_[scheduled_ % 2].clear();

  const int64_t preemptions_before = preemptions_;
  ContinueRunning(batch);
  // A sequence preempted just now is first in line, and may still have a token on the device.
  if (preemptions_ == preemptions_before) AdmitWaiting(batch, events);

  if (batch.tokens.empty()) return false;
  ++scheduled_;
  return true;
}

void Scheduler::ContinueRunning(Batch& batch) {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    const int count = ChunkThatFits(entry->second, batch);
    if (count == 0) continue;
    while (entry->second.PagesShortOf(count) > pool_.available()) {
      const bool is_newest = std::next(entry) == running_.end();
      PreemptNewest();
      if (is_newest) return;
    }
    Append(*entry, count, batch);
  }
}

void Scheduler::AdmitWaiting(Batch& batch, std::vector<SequenceEvent>& events) {
  while (!waiting_.empty() && !free_slots_.empty()) {
    auto& [id, sequence] = *waiting_.begin();
    const int count = ChunkThatFits(sequence, batch);
    // Work that is soon preempted is wasted, so wait until the whole prompt fits with a page to
    // spare for each running sequence.
    const int wanted = sequence.PagesShortOf(sequence.backlog()) + std::ssize(running_);
    if (count == 0 || wanted > pool_.available()) return;

    if (!sequence.was_preempted()) events.push_back({id, SequenceEvent::Kind::kStarted});
    sequence.Admit(free_slots_.back());
    free_slots_.pop_back();
    Append(*running_.insert(running_.end(), waiting_.extract(waiting_.begin())), count, batch);
  }
}

int Scheduler::ChunkThatFits(const Sequence& sequence, const Batch& batch) const {
  // The last position samples, so it waits if its history has no room in this batch.
  const bool can_sample = std::ssize(batch.history) + sequence.history_to_send() <= limits_.context;
  const int wanted = std::max(0, sequence.backlog() - (can_sample ? 0 : 1));
  return std::min<int>(wanted, limits_.tokens - std::ssize(batch.tokens));
}

void Scheduler::Append(Sequences::value_type& entry, int count, Batch& batch) {
  entry.second.AppendTo(batch, count);
  std::vector<Claim>& claims = claims_[scheduled_ % 2];
  while (claims.size() < batch.samples.size()) {
    const bool scored = batch.samples[claims.size()].scored_token != kNone;
    claims.push_back(
        {entry.first, scored ? SequenceEvent::Kind::kScored : SequenceEvent::Kind::kSampled});
  }
}

void Scheduler::PreemptNewest() {
  auto node = running_.extract(std::prev(running_.end()));
  free_slots_.push_back(node.mapped().slot());
  node.mapped().Preempt();
  waiting_.insert(waiting_.begin(), std::move(node));
  ++preemptions_;
}

void Scheduler::Complete(std::span<const SampleResult> results,
                         std::vector<SequenceEvent>& events) {
  const std::vector<Claim>& claims = claims_[completed_ % 2];
  WEFT_CHECK(incomplete_batches() > 0 && results.size() == claims.size());
  ++completed_;
  for (size_t row = 0; row < claims.size(); ++row) {
    const auto [id, kind] = claims[row];
    Sequence* sequence = Find(id);
    if (sequence == nullptr) continue;  // It ended while this batch ran.
    const FinishReason finish = kind == SequenceEvent::Kind::kScored
                                    ? sequence->OnScored()
                                    : sequence->OnSampled(results[row].chosen.token);
    events.push_back({id, kind, finish, results[row]});
    if (finish != FinishReason::kNotFinished) Cancel(id);
  }
}

Sequence* Scheduler::Find(SequenceId id) {
  for (Sequences* sequences : {&running_, &waiting_}) {
    if (const auto entry = sequences->find(id); entry != sequences->end()) return &entry->second;
  }
  return nullptr;
}

EngineStats Scheduler::stats() const {
  return {.running = static_cast<int>(running_.size()),
          .waiting = static_cast<int>(waiting_.size()),
          .used_pages = pool_.total() - pool_.available(),
          .total_pages = pool_.total(),
          .steps = completed_,
          .preemptions = preemptions_};
}

}  // namespace weft
