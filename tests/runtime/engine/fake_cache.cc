#include "tests/runtime/engine/fake_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "kernels/check.h"
#include "kernels/tensor.h"

namespace weft {
namespace {

int OldestSeen(int position, int window) {
  return window == 0 ? 0 : std::max(0, position - window + 1);
}

}  // namespace

uint64_t Chain(uint64_t hash, uint64_t value) {
  if (hash == kNanContext) return kNanContext;
  hash = (hash ^ value) * 0x9E3779B97F4A7C15 + 1;
  return hash ^ (hash >> 29);
}

uint64_t NextContext(uint64_t context, int32_t token) {
  return token == kNanToken ? kNanContext : Chain(context, token + 1);
}

FakeCache::FakeCache(int pages, CacheLayout layout)
    : layout_(std::move(layout)), pages_(pages), mentions_(pages) {}

std::vector<uint64_t> FakeCache::Run(const Batch& batch, std::span<const int32_t> tokens) {
  const bool has_state = layout_.state_pages > 0;
  WEFT_CHECK(batch.tables == tables() && batch.cu_pages.size() == batch.sequences() * tables() + 1);
  WEFT_CHECK(batch.states.size() == (has_state ? batch.sequences() : 0));
  CheckWritesAreExclusive(batch);

  std::vector<uint64_t> contexts;
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    CheckExtents(batch, sequence);
    const int first_row = batch.cu_seqlens[sequence];
    const int begin = batch.positions[first_row];
    uint64_t context = ReadTable(batch, sequence, 0, begin);
    for (int table = 1; table < tables(); ++table) {
      EXPECT_EQ(ReadTable(batch, sequence, table, begin), context);
    }
    const StateUse use = has_state ? batch.states[sequence] : StateUse{};
    if (use.from != kNone) {
      EXPECT_EQ(ReadState(State(batch, use.from), begin), context);
    }

    for (int row = first_row; row < batch.cu_seqlens[sequence + 1]; ++row) {
      const int position = begin + row - first_row;
      context = contexts.emplace_back(NextContext(context, tokens[row]));
      for (int table = 0; table < tables(); ++table) {
        Entry& entry = At(batch.PagesOf(sequence, table), position);
        // A page begun anew is wiped, so whoever still counted on it is caught.
        if (position % kPageTokens == 0) std::fill_n(&entry, kPageTokens, Entry{});
        entry = {table, position, tokens[row], context};
      }
    }
    for (const auto [state, rows] : use.stores) {
      for (int32_t piece = 0; const int32_t page : State(batch, state)) {
        pages_.at(page).fill({kState, begin + rows, piece++, contexts.at(first_row + rows - 1)});
      }
    }
  }
  return contexts;
}

void FakeCache::CheckExtents(const Batch& batch, int sequence) const {
  const int begin = batch.positions[batch.cu_seqlens[sequence]];
  const int rows = batch.cu_seqlens[sequence + 1] - batch.cu_seqlens[sequence];
  EXPECT_EQ(batch.positions[batch.cu_seqlens[sequence + 1] - 1], begin + rows - 1);
  for (int table = 0; table < tables(); ++table) {
    // Exactly: pages are taken as tokens arrive, and kept while the first new page's rows see them.
    const auto [first, pages] = batch.PagesOf(sequence, table);
    EXPECT_EQ(first, OldestSeen(begin - begin % kPageTokens, layout_.tables[table]) / kPageTokens);
    EXPECT_EQ(first + pages.size(), CeilDiv(begin + rows, kPageTokens));
  }
  if (batch.states.empty()) return;
  const auto& [from, stores] = batch.states[sequence];
  EXPECT_EQ(from == kNone, begin == 0);
  int stored = 0;
  for (const StateUse::Store& store : stores) {
    if (store.state == kNone) continue;
    EXPECT_GT(store.rows, std::exchange(stored, store.rows));
  }
  EXPECT_LE(stored, rows);
}

void FakeCache::CheckWritesAreExclusive(const Batch& batch) {
  std::vector<int32_t> read = batch.pages;
  std::vector<int32_t> written;
  const auto add = [](std::vector<int32_t>& list, std::span<const int32_t> pages) {
    list.insert(list.end(), pages.begin(), pages.end());
  };
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    const int first_written = batch.positions[batch.cu_seqlens[sequence]] / kPageTokens;
    for (int table = 0; table < tables(); ++table) {
      const auto [first, pages] = batch.PagesOf(sequence, table);
      add(written, pages.subspan(first_written - first));
    }
    if (batch.states.empty()) continue;
    const auto& [from, stores] = batch.states[sequence];
    add(read, State(batch, from));
    for (const StateUse::Store& store : stores) {
      add(written, State(batch, store.state));
      if (store.state != from) add(read, State(batch, store.state));
    }
  }
  for (const int32_t page : read) ++mentions_.at(page);
  for (const int32_t page : written) EXPECT_EQ(mentions_[page], 1) << "page " << page;
  for (const int32_t page : read) mentions_[page] = 0;
}

uint64_t FakeCache::ReadTable(const Batch& batch, int sequence, int table, int position) {
  const PageRun run = batch.PagesOf(sequence, table);
  const int oldest = OldestSeen(position, layout_.tables[table]);
  uint64_t context = 0;
  for (int read = oldest; read < position; ++read) {
    const Entry& entry = At(run, read);
    const bool follows = read == oldest || entry.context == NextContext(context, entry.token);
    if (entry.table != table || entry.position != read || !follows) {
      ADD_FAILURE() << "table " << table << " has lost position " << read;
      break;
    }
    context = entry.context;
  }
  return context;
}

uint64_t FakeCache::ReadState(std::span<const int32_t> state, int position) const {
  const uint64_t context = pages_.at(state.front()).front().context;
  for (int32_t piece = 0; const int32_t page : state) {
    const Entry& entry = pages_.at(page).front();
    EXPECT_TRUE(entry.table == kState && entry.position == position && entry.token == piece++ &&
                entry.context == context)
        << "page " << page << " is not of the state at " << position;
  }
  return context;
}

FakeCache::Entry& FakeCache::At(const PageRun& run, int position) {
  const size_t page = position / kPageTokens - run.first;
  WEFT_CHECK(page < run.pages.size());
  return pages_.at(run.pages[page])[position % kPageTokens];
}

std::span<const int32_t> FakeCache::State(const Batch& batch, int32_t name) const {
  if (name == kNone) return {};
  WEFT_CHECK(name + layout_.state_pages <= std::ssize(batch.state_pages));
  return std::span(batch.state_pages).subspan(name, layout_.state_pages);
}

}  // namespace weft
