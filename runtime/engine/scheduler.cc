#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <tuple>

#include "kernels/check.h"
#include "kernels/tensor.h"
#include "runtime/engine/prefill_budget.h"

namespace weft {
namespace {

// Work that is soon preempted is wasted, so a sequence counts on a page beyond what it has to
// compute.
int PagesToCountOn(const Sequence& sequence) {
  return sequence.PagesShortOf(sequence.backlog()) + 1;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), pool_(options.pages), free_slots_(options.limits.sequences) {
  const BatchLimits& limits = options.limits;
  WEFT_CHECK(CeilDiv(limits.context, kPageTokens) <= options.pages);
  WEFT_CHECK(limits.sequences <= limits.tokens && options.doubling_depth > 0);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it misses the move into try_emplace.
void Scheduler::Add(SequenceId id, SequenceSpec spec, TimePoint arrival) {
  WEFT_CHECK(std::ssize(spec.prompt) + spec.max_tokens <= options_.limits.context);
  const Rank rank = ranks_[id] = {arrival + spec.priority * kPriorityStep, id};
  waiting_tokens_ +=
      waiting_.try_emplace(rank, std::move(spec), pool_).first->second.prompt_length();
}

void Scheduler::Cancel(SequenceId id) {
  Extract(id);
  ranks_.erase(id);
}

void Scheduler::Pause(SequenceId id) { paused_.insert(Extract(id)); }

void Scheduler::Unpause(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank != ranks_.end() && paused_.contains(rank->second)) Enqueue(Extract(id));
}

bool Scheduler::Schedule(Batch& batch, std::vector<SequenceEvent>& events) {
  WEFT_CHECK(incomplete_batches() <= 1);
  if (verifying_) return false;
  AdmitWaiting();
  PlanChunks();
  const int drafted = PlanDrafts();
  if (drafted > 0 && incomplete_batches() > 0) return false;
  verifying_ = drafted > 0;
  draft_tokens_ += drafted;
  FillBatch(batch, events);
  for (auto& [rank, sequence] : running_) sequence.PublishPages();

  if (batch.tokens.empty()) return false;
  ++scheduled_;
  computed_tokens_ += std::ssize(batch.tokens);
  return true;
}

void Scheduler::AdmitWaiting() {
  int promised = 0;
  for (auto& [rank, sequence] : running_) {
    sequence.AdoptCachedPages();
    promised += PagesToCountOn(sequence);
  }
  // A token that is still on the device is in a slot which its sequence no longer has.
  while (!waiting_.empty() && !waiting_.begin()->second.awaits_token()) {
    Sequence& sequence = waiting_.begin()->second;
    const auto outranks_last = [this] {
      return !running_.empty() && waiting_.begin()->first < running_.rbegin()->first;
    };
    if (free_slots_.empty() && !outranks_last()) return;

    sequence.AdoptCachedPages();
    const int needed = sequence.PagesShortOf(sequence.backlog());
    while (free_slots_.empty() || promised + needed > pool_.available()) {
      if (!outranks_last()) return sequence.Release();
      promised -= PagesToCountOn(running_.rbegin()->second);
      PreemptLast();
    }
    promised += PagesToCountOn(sequence);
    waiting_tokens_ -= sequence.prompt_length();
    sequence.Admit(free_slots_.back());
    free_slots_.pop_back();
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

void Scheduler::PlanChunks() {
  chunks_.clear();
  int tokens = options_.limits.tokens;
  for (auto& [rank, sequence] : running_) {
    const int granted = sequence.backlog() == 1 ? 1 : 0;
    chunks_.push_back({&sequence, sequence.backlog(), granted});
    tokens -= granted;
  }
  GrantPrefills(tokens);

  // The last position samples, so it waits if its penalty history has no room in this batch.
  int history_room = options_.limits.context;
  for (Chunk& chunk : chunks_) {
    if (chunk.granted == 0 || chunk.granted < chunk.wanted) continue;
    if (chunk.sequence->history_to_send() <= history_room) {
      history_room -= chunk.sequence->history_to_send();
    } else {
      --chunk.granted;
    }
  }
}

// The highest ranked prefill is sure of half the batch. The rest goes to the shortest first, so
// that neither a long prompt nor a stream of short ones holds up the other kind.
void Scheduler::GrantPrefills(int tokens) {
  prefills_.clear();
  for (Chunk& chunk : chunks_) {
    if (chunk.granted < chunk.wanted) prefills_.push_back(&chunk);
  }
  if (prefills_.empty()) return;

  PrefillBudget budget(tokens, options_.doubling_depth);
  pages_under_way_.clear();
  // The highest ranked, and the shortest of the others.
  int must_move = 2;
  const auto grant = [&](Chunk& chunk, double share) {
    // Those that need the same page next wait for it, and then adopt it.
    std::optional<PageKey> page;
    if (chunk.granted == 0) page = chunk.sequence->NextSharablePage();
    if (page && pages_under_way_.contains(*page)) return;
    const bool is_sure = chunk.granted == 0 && must_move-- > 0;
    chunk.granted += budget.Grant(chunk.sequence->position() + chunk.granted,
                                  chunk.wanted - chunk.granted, share, is_sure);
    if (page && chunk.granted > 0) pages_under_way_.insert(*std::move(page));
  };

  grant(*prefills_.front(), prefills_.size() == 1 ? 1 : 0.5);
  std::ranges::sort(prefills_, {}, [](const Chunk* chunk) {
    return std::tuple(chunk->sequence->priority(), chunk->wanted, chunk);
  });
  for (Chunk* chunk : prefills_) grant(*chunk, 1);
}

// Gives the number of tokens drafted. While a batch is incomplete it makes no drafts, and gives
// more than 0 if it pays to wait for that one.
int Scheduler::PlanDrafts() {
  const int rows = std::min(options_.cheap_rows, options_.limits.tokens);
  int spare = rows;
  int decoding = 0;
  for (const Chunk& chunk : chunks_) {
    spare -= chunk.granted;
    decoding += chunk.granted == 1 ? 1 : 0;
  }
  // No guess is worth a preemption.
  if (pool_.available() < std::ssize(chunks_) + rows / kPageTokens) return 0;

  int drafted = 0;
  for (const Chunk& chunk : chunks_) {
    if (chunk.granted != 1 || drafted >= spare) continue;
    if (incomplete_batches() > 0 && !chunk.sequence->awaits_token()) continue;
    const int share = CeilDiv(spare - drafted, decoding--);
    drafted += chunk.sequence->Draft(std::min(share, options_.draft_tokens));
  }
  return drafted;
}

void Scheduler::FillBatch(Batch& batch, std::vector<SequenceEvent>& events) {
  batch.Clear();
  std::vector<Claim>& claims = claims_[scheduled_ % 2];
  claims.clear();
  auto chunk = chunks_.begin();
  for (auto entry = running_.begin(); entry != running_.end(); ++entry, ++chunk) {
    if (chunk->granted == 0) continue;
    const SequenceId id = entry->first.second;
    Sequence& sequence = entry->second;
    while (sequence.PagesShortOf(chunk->granted) > pool_.available()) {
      const bool is_last = std::next(entry) == running_.end();
      PreemptLast();
      if (is_last) return;
    }

    if (!sequence.has_started()) events.push_back({id, SequenceEvent::Kind::kStarted});
    sequence.AppendTo(batch, chunk->granted);
    while (claims.size() < batch.samples.size()) {
      const SampleRow& row = batch.samples[claims.size()];
      const bool scored = row.scored_token != kNone;
      claims.push_back({id, scored ? SequenceEvent::Kind::kScored : SequenceEvent::Kind::kSampled,
                        row.slot == kNone});
    }
  }
}

void Scheduler::PreemptLast() {
  Enqueue(Extract(running_.rbegin()->first.second));
  ++preemptions_;
}

void Scheduler::Complete(std::span<const SampleResult> results,
                         std::vector<SequenceEvent>& events) {
  const std::vector<Claim>& claims = claims_[completed_ % 2];
  WEFT_CHECK(incomplete_batches() > 0 && results.size() == claims.size());
  ++completed_;
  verifying_ = false;
  for (size_t row = 0; row < claims.size(); ++row) {
    const auto [id, kind, is_draft] = claims[row];
    Sequence* sequence = Find(id);
    if (sequence == nullptr) continue;  // It ended while this batch ran.
    if (is_draft) {
      if (!sequence->ConfirmDraft()) continue;
      ++accepted_draft_tokens_;
    }
    const FinishReason finish = kind == SequenceEvent::Kind::kScored
                                    ? sequence->OnScored()
                                    : sequence->OnSampled(results[row].chosen.token);
    events.push_back({id, kind, finish, sequence->cached_tokens(), results[row]});
    if (finish != FinishReason::kNotFinished) Cancel(id);
  }
}

Scheduler::Sequences::node_type Scheduler::Extract(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank == ranks_.end()) return {};
  if (auto node = running_.extract(rank->second)) {
    free_slots_.push_back(node.mapped().slot());
    node.mapped().Release();
    return node;
  }
  if (auto node = waiting_.extract(rank->second)) {
    waiting_tokens_ -= node.mapped().prompt_length();
    return node;
  }
  return paused_.extract(rank->second);
}

void Scheduler::Enqueue(Sequences::node_type node) {
  waiting_tokens_ += node.mapped().prompt_length();
  waiting_.insert(std::move(node));
}

Sequence* Scheduler::Find(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank == ranks_.end()) return nullptr;
  for (Sequences* sequences : {&running_, &waiting_}) {
    if (const auto entry = sequences->find(rank->second); entry != sequences->end()) {
      return &entry->second;
    }
  }
  return &paused_.at(rank->second);
}

EngineStats Scheduler::stats() const {
  return {.running = static_cast<int>(running_.size()),
          .waiting = static_cast<int>(waiting_.size()),
          .paused = static_cast<int>(paused_.size()),
          .waiting_tokens = waiting_tokens_,
          .used_pages = pool_.total() - pool_.available(),
          .total_pages = pool_.total(),
          .steps = completed_,
          .computed_tokens = computed_tokens_,
          .preemptions = preemptions_,
          .draft_tokens = draft_tokens_,
          .accepted_draft_tokens = accepted_draft_tokens_};
}

}  // namespace weft
