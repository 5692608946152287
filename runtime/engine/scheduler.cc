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

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options),
      cache_(options.pages, options.layout),
      builder_(options.limits.sequences),
      free_slots_(options.limits.sequences) {
  const BatchLimits& limits = options.limits;
  WEFT_CHECK(tables() > 0 && options.layout.LeastPagesFor(limits.context) <= options.pages);
  WEFT_CHECK(limits.sequences <= limits.tokens && options.cheap_rows <= kMaxMaskedGuesses);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it misses the move into try_emplace.
void Scheduler::Add(SequenceId id, SequenceSpec spec, TimePoint arrival) {
  WEFT_CHECK(std::ssize(spec.prompt) + spec.max_tokens <= options_.limits.context);
  const Rank rank = ranks_[id] = {arrival + spec.priority * kPriorityStep, id};
  waiting_tokens_ += std::ssize(spec.prompt);
  Entry& entry = waiting_.try_emplace(rank, std::move(spec), cache_).first->second;
  if (const SequenceSpec& kept = entry.sequence.spec(); kept.matcher && kept.max_tokens > 0) {
    entry.steering.emplace(kept, options_.vocabulary);
  }
  blocked_ = false;
}

bool Scheduler::Cancel(SequenceId id) {
  Extract(id);
  return ranks_.erase(id) > 0;
}

void Scheduler::Hold(SequenceId id) {
  Entry* entry = Find(id);
  if (entry == nullptr) return;
  ++entry->holds;
  if (entry->slot == kNone) Enqueue(Extract(id));
}

void Scheduler::Proceed(SequenceId id) {
  Entry* entry = Find(id);
  if (entry == nullptr) return;
  WEFT_CHECK(entry->holds > 0);
  --entry->holds;
  if (entry->slot == kNone) Enqueue(Extract(id));
  blocked_ = false;
}

void Scheduler::Vacate(SequenceId id) {
  if (auto node = Extract(id)) Enqueue(std::move(node));
}

void Scheduler::TakeMaskOrders(std::vector<MaskOrder>& orders) {
  const int running = static_cast<int>(running_.size());
  for (auto& [rank, entry] : running_) {
    if (!entry.steering || !entry.steering->NeedsOrder(entry.sequence)) continue;
    // Each guess costs a mask, so it asks for no more than its share of the spare rows.
    const int share = std::clamp(options_.cheap_rows / running - 1, 0, options_.draft_tokens);
    orders.push_back(entry.steering->Order(rank.second, entry.sequence, entry.drafter, share));
  }
}

void Scheduler::Steer(SequenceId id, Guidance guidance, std::vector<SequenceEvent>& events) {
  Entry* entry = Find(id);
  if (entry == nullptr) return;
  if (guidance.masks.empty()) {
    events.push_back({id, SequenceEvent::Kind::kStuck, {}, entry->sequence.cached_tokens()});
    Cancel(id);
    return;
  }
  entry->steering->Receive(std::move(guidance));
  blocked_ = false;
}

bool Scheduler::Schedule(Batch& batch, std::vector<SequenceEvent>& events) {
  WEFT_CHECK(incomplete_batches() <= 1);
  const int64_t earlier_preemptions = totals_.preemptions;
  for (auto& [rank, entry] : running_) entry.PublishPages();
  for (auto& [rank, entry] : running_) entry.AdoptCachedPages();
  AdmitWaiting();
  WEFT_CHECK(running_.size() + free_slots_.size() == options_.limits.sequences);
  PlanChunks();
  if (!PlanDrafts()) return false;
  ReservePages();
  BatchInFlight& next = in_flight_[scheduled_ % 2];
  FillBatch(batch, next, events);

  if (batch.tokens.empty()) {
    blocked_ = incomplete_batches() == 0 && totals_.preemptions == earlier_preemptions;
    return false;
  }
  next.work = Work::Of(batch);
  ++scheduled_;
  totals_.computed_tokens += std::ssize(batch.tokens);
  return true;
}

void Scheduler::AdmitWaiting() {
  std::optional<Promises> promised;
  // A token that is still on the device is in a slot which its sequence no longer has.
  while (!waiting_.empty() && !waiting_.begin()->second.sequence.awaits_token()) {
    Entry& entry = waiting_.begin()->second;
    const auto outranks_last = [this] {
      return !running_.empty() && waiting_.begin()->first < running_.rbegin()->first;
    };
    // Even if it must wait, those that run then see where it parts from them.
    entry.cache.Trace(entry.sequence.tokens());
    if (free_slots_.empty() && !outranks_last()) return;

    entry.AdoptCachedPages();
    if (!promised) promised = PromisesToRunning();
    const bool can_wait = !running_.empty() && !outranks_last();
    const int comfort = can_wait ? promised->comfort + entry.PagesForComfort(Headroom()) : 0;
    while (free_slots_.empty() ||
           promised->needed + entry.PagesForBacklog() + comfort > available_pages()) {
      if (!outranks_last()) return entry.ReleasePages();
      PreemptLast();
      promised = PromisesToRunning();
    }
    Promise(entry, *promised);
    waiting_tokens_ -= entry.sequence.prompt_length();
    entry.slot = free_slots_.back();
    free_slots_.pop_back();
    builder_.ResetSlot(entry.slot);
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

// Work that is soon preempted is wasted, so a sequence counts on a page beyond its backlog.
void Scheduler::Promise(const Entry& entry, Promises& promises) const {
  promises.needed += entry.PagesForBacklog() + tables();
  promises.comfort += entry.PagesForComfort(Headroom());
}

Scheduler::Promises Scheduler::PromisesToRunning() const {
  Promises promises;
  for (const auto& [rank, entry] : running_) Promise(entry, promises);
  return promises;
}

// With full attention alone, a preempted sequence loses only its last pages. With a window or a
// state, the loss of those may cost it all its work, so it is admitted with more room to grow.
int Scheduler::Headroom() const {
  constexpr int kTokens = 256;
  return options_.layout.has_windows() || options_.layout.state_pages > 0 ? kTokens : 0;
}

void Scheduler::PlanChunks() {
  chunks_.clear();
  int free_rows = options_.limits.tokens;
  for (auto& [rank, entry] : running_) {
    Chunk& chunk = chunks_.emplace_back(Chunk{&entry, entry.Wanted()});
    if (chunk.wanted != 1) continue;
    // There is a row for every sequence, but one that comes after replays may have to wait.
    if (const int rows = entry.RowsToReplay() + 1; rows <= free_rows) {
      chunk.granted = 1;
      free_rows -= rows;
    } else {
      chunk.wanted = 0;
    }
  }
  GrantPrefills();

  // The last position samples, so it waits if its penalty history has no room in this batch.
  int history_room = options_.limits.context;
  for (Chunk& chunk : chunks_) {
    if (chunk.granted == 0 || chunk.granted < chunk.wanted) continue;
    const int history = builder_.HistoryToSend(chunk.entry->sequence, chunk.entry->slot);
    if (history <= history_room) {
      history_room -= history;
    } else {
      --chunk.granted;
    }
  }
}

// The highest ranked prefill is sure of half the budget. The rest goes to the shortest first, so
// that neither a long prompt nor a stream of short ones holds up the other kind.
void Scheduler::GrantPrefills() {
  prefills_.clear();
  for (Chunk& chunk : chunks_) {
    if (chunk.granted < chunk.wanted) prefills_.push_back(&chunk);
  }
  if (prefills_.empty()) return;

  // A stream that is held counts too, since it may want its next token at any moment.
  Work streams;
  for (const Chunk& chunk : chunks_) {
    if (chunk.granted == 0 && chunk.entry->sequence.backlog() != 1) continue;
    const int replayed = chunk.granted > 0 ? chunk.entry->RowsToReplay() : 0;
    streams += Work::Of(chunk.entry->sequence.position() - replayed, replayed + 1);
  }
  Chunk& highest = *prefills_.front();
  std::ranges::sort(prefills_, {}, [](const Chunk* chunk) {
    return std::tuple(chunk->entry->sequence.spec().priority, chunk->wanted, chunk);
  });

  // Of those with the same goal, the one that is furthest on computes it and the others adopt it.
  leaders_.clear();
  const auto leader_of = [this](Chunk& chunk) -> Chunk& {
    if (chunk.goal == nullptr) return chunk;
    Chunk*& leader = leaders_.try_emplace(chunk.goal, &chunk).first->second;
    if (chunk.entry->sequence.position() > leader->entry->sequence.position()) leader = &chunk;
    return *leader;
  };
  for (Chunk* chunk : prefills_) chunk->goal = chunk->entry->NextGoal();
  leader_of(highest);
  for (Chunk* chunk : prefills_) leader_of(*chunk);

  PrefillBudget budget(options_, pace_, streams);
  // The highest ranked, and the shortest of the others.
  int must_move = 2;
  const auto grant = [&](Chunk& chunk, double share) {
    const int begin = chunk.entry->sequence.position();
    const int end = chunk.entry->cache.LimitEnd(begin + chunk.wanted);
    const bool is_sure = chunk.granted == 0 && must_move-- > 0;
    chunk.granted +=
        budget.Grant(begin + chunk.granted, end - begin - chunk.granted, share, is_sure);
  };
  grant(leader_of(highest), prefills_.size() == 1 ? 1 : 0.5);
  for (Chunk* chunk : prefills_) {
    if (&leader_of(*chunk) == chunk) grant(*chunk, 1);
  }
}

// False if the rows that must be repeated do not fit, so that the batch has to wait for the verdict
// on the one before it.
bool Scheduler::PlanDrafts() {
  int taken = 0;
  int decoding = 0;
  for (const auto& [entry, wanted, granted, draft, goal] : chunks_) {
    if (granted > 0) {
      taken += entry->RowsToReplay() + granted + entry->drafter.Repeats(entry->sequence);
    }
    decoding += granted == 1 ? 1 : 0;
  }
  if (taken > options_.limits.tokens) return false;

  const int rows = std::min(options_.cheap_rows, options_.limits.tokens);
  // No guess is worth a preemption.
  const bool has_pages = available_pages() >= (std::ssize(chunks_) + rows / kPageTokens) * tables();
  int spare = has_pages ? std::max(0, rows - taken) : 0;
  for (auto& [entry, wanted, granted, draft, goal] : chunks_) {
    if (granted != 1) continue;
    const int share = std::min(CeilDiv(spare, decoding--), options_.draft_tokens);
    if (!entry->steering) {
      draft = entry->drafter.Propose(entry->sequence, share);
    } else if (entry->sequence.backlog() == 1) {
      draft = entry->drafter.Adopt(entry->steering->guidance().guesses, share);
    }
    spare -= static_cast<int>(draft.guesses.size());
    totals_.draft_tokens += std::ssize(draft.guesses);
  }
  return true;
}

// Each chunk gets the pages that it cannot do without, at the cost of the lowest ranked. Behind a
// window a longer chunk only borrows its pages, so it gets no more than are left after that.
void Scheduler::ReservePages() {
  const bool has_windows = options_.layout.has_windows();
  bool snapshot_in_use = false;
  for (size_t index = 0; index < running_.size(); ++index) {
    auto& [entry, wanted, granted, draft, goal] = chunks_[index];
    if (granted == 0) continue;
    const int end = entry->sequence.position() + (has_windows ? 1 : granted) + draft.rows();
    const auto is_short = [&cache = entry->cache, end, this] {
      return cache.PagesShortOf(end) > available_pages();
    };
    // No snapshot is worth a preemption. Once the others have moved on, it can have that one's
    // room.
    if (entry->cache.shares_state() && std::exchange(snapshot_in_use, true) && is_short()) {
      entry->drafter.Discard();
      granted = 0;
      continue;
    }
    while (index < running_.size() && is_short()) PreemptLast();
    if (index < running_.size()) entry->cache.GrowTo(end);
  }
  chunks_.resize(running_.size());

  for (auto& [entry, wanted, granted, draft, goal] : chunks_) {
    const int begin = entry->sequence.position();
    if (granted > 1) granted = entry->cache.GrowTowards(begin + granted) - begin;
  }
}

void Scheduler::FillBatch(Batch& batch, BatchInFlight& flight, std::vector<SequenceEvent>& events) {
  std::vector<Claim>& claims = flight.claims;
  batch.Clear();
  claims.clear();
  auto chunk = chunks_.begin();
  for (auto place = running_.begin(); place != running_.end(); ++place, ++chunk) {
    if (chunk->granted == 0) continue;
    const SequenceId id = place->first.second;
    Entry& entry = place->second;
    if (!entry.sequence.has_started()) events.push_back({id, SequenceEvent::Kind::kStarted});
    const int replayed = entry.RowsToReplay();
    const Sequence::Stretch stretch = entry.sequence.Advance(chunk->granted);
    std::span<const uint32_t> masks;
    if (entry.steering && stretch.samples) masks = entry.steering->Use(1 + chunk->draft.rows());
    builder_.Append({entry.sequence, replayed, stretch, chunk->draft, entry.slot, masks}, batch);
    entry.cache.AppendTo(batch, stretch.end);
    const std::shared_ptr<const Adapter>& adapter = entry.sequence.spec().adapter;
    batch.adapters.push_back(adapter.get());
    if (adapter) flight.adapters.push_back(adapter);

    for (int position = stretch.scored_begin; position < stretch.scored_end; ++position) {
      claims.push_back({id, SequenceEvent::Kind::kScored, position});
    }
    const int end = stretch.end + chunk->draft.rows();
    for (int position = stretch.end - 1; stretch.samples && position < end; ++position) {
      claims.push_back({id, SequenceEvent::Kind::kSampled, position});
    }
  }
  if (flight.adapters.empty()) batch.adapters.clear();
}

void Scheduler::PreemptLast() {
  Vacate(running_.rbegin()->first.second);
  ++totals_.preemptions;
}

void Scheduler::Complete(std::span<const SampleResult> results, Seconds took,
                         std::vector<SequenceEvent>& events) {
  auto& [claims, work, adapters] = in_flight_[totals_.steps % 2];
  WEFT_CHECK(incomplete_batches() > 0 && results.size() == claims.size());
  ++totals_.steps;
  adapters.clear();
  pace_.Record(work, took);
  std::optional<SequenceId> settled;  // Its remaining rows followed a wrong guess.
  for (size_t row = 0; row < claims.size(); ++row) {
    const Claim& claim = claims[row];
    Entry* entry = Find(claim.sequence);  // Null if it ended while this batch ran.
    if (entry == nullptr || claim.sequence == settled) continue;
    const bool samples = claim.kind == SequenceEvent::Kind::kSampled;
    // The previous batch gave this token already.
    if (samples && claim.position + 1 < std::ssize(entry->sequence.tokens())) continue;
    events.push_back(Settle(claim, results[row], *entry));
    if (events.back().is_last()) {
      Cancel(claim.sequence);
    } else if (samples && entry->ConfirmGuess()) {
      ++totals_.accepted_draft_tokens;
    } else if (samples) {
      settled = claim.sequence;
    }
  }
}

SequenceEvent Scheduler::Settle(const Claim& claim, const SampleResult& result, Entry& entry) {
  Sequence& sequence = entry.sequence;
  SequenceEvent event{claim.sequence, claim.kind, {}, sequence.cached_tokens(), result};
  if (!result.finite) {
    // Any of its pages may hold the cause, even one that it only adopted.
    entry.cache.Trace(sequence.tokens());
    entry.cache.Withdraw();
    sequence.Rewind();
    ++totals_.non_finite_rows;
    event.kind = SequenceEvent::Kind::kFailed;
  } else if (claim.kind == SequenceEvent::Kind::kScored) {
    event.finish = sequence.OnScored();
  } else {
    event.finish = sequence.OnSampled(result.chosen.token);
  }
  return event;
}

Scheduler::Entries::node_type Scheduler::Extract(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank == ranks_.end()) return {};
  blocked_ = false;
  if (auto node = running_.extract(rank->second)) {
    free_slots_.push_back(std::exchange(node.mapped().slot, kNone));
    node.mapped().ReleasePages();
    return node;
  }
  if (auto node = waiting_.extract(rank->second)) {
    waiting_tokens_ -= node.mapped().sequence.prompt_length();
    return node;
  }
  return paused_.extract(rank->second);
}

void Scheduler::Enqueue(Entries::node_type node) {
  if (node.mapped().holds > 0) {
    paused_.insert(std::move(node));
  } else {
    waiting_tokens_ += node.mapped().sequence.prompt_length();
    waiting_.insert(std::move(node));
  }
}

Scheduler::Entry* Scheduler::Find(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank == ranks_.end()) return nullptr;
  for (Entries* entries : {&running_, &waiting_}) {
    if (const auto found = entries->find(rank->second); found != entries->end()) {
      return &found->second;
    }
  }
  return &paused_.at(rank->second);
}

bool Scheduler::idle() const {
  return incomplete_batches() == 0 && (blocked_ || (running_.empty() && waiting_.empty()));
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.paused = static_cast<int>(paused_.size());
  stats.waiting_tokens = waiting_tokens_;
  stats.used_pages = options_.pages - available_pages();
  stats.total_pages = options_.pages;
  stats.snapshots = cache_.snapshots();
  return stats;
}

}  // namespace weft
