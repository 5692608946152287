#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/base/status.h"
#include "runtime/constraint/fair_threads.h"

namespace weft::constraint {

// The grammars that were asked for last. A grammar grows while it is in use, so each Get weighs
// those again, by their `bytes()`. Thread-safe.
template <typename Grammar>
class GrammarCache {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Grammar>>;

  GrammarCache(size_t most_grammars, size_t most_bytes)
      : most_grammars_(most_grammars), most_bytes_(most_bytes) {}

  // One caller at a time compiles a key, and the others wait for it. An error may be that caller's
  // alone, so it is neither kept nor shared. `compile` does not throw.
  Result Get(std::string key, const std::function<Result()>& compile) {
    const auto mine = std::make_shared<Entry>(std::move(key));
    Entries dropped;  // Destroyed after the lock is released.
    std::unique_lock lock(mutex_);
    while (const std::shared_ptr<Entry> entry = Touch(*mine)) {
      while (!compiled_.wait_for(lock, kPatience, [&] { return entry->is_done; })) {
        lock.unlock();
        WEFT_RETURN_IF_ERROR(FairThreads::Idle());
        lock.lock();
      }
      if (!entry->grammar) continue;
      entry->may_have_grown = true;
      Result grammar = entry->grammar;
      Trim(dropped);
      return grammar;
    }
    entries_.push_front(mine);
    lock.unlock();
    Result grammar = compile();
    lock.lock();
    mine->grammar = grammar.value_or(nullptr);
    mine->is_done = true;
    if (!grammar.ok()) entries_.remove(mine);
    compiled_.notify_all();
    Trim(dropped);
    return grammar;
  }

 private:
  // How long a caller that waits may keep its place in the pool.
  static constexpr std::chrono::milliseconds kPatience{50};

  struct Entry {
    explicit Entry(std::string text) : key(std::move(text)), hash(std::hash<std::string>()(key)) {}

    const std::string key;
    const size_t hash;
    bool is_done = false;
    std::shared_ptr<const Grammar> grammar;
    size_t bytes = 0;
    bool may_have_grown = true;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  // Finds the entry with the same key, and moves it to the front.
  std::shared_ptr<Entry> Touch(const Entry& wanted) {
    const auto found = std::ranges::find_if(entries_, [&](const auto& entry) {
      return entry->hash == wanted.hash && entry->key == wanted.key;
    });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return *found;
  }

  // Keeps each that still fits, so that one which is too large drives out no other.
  void Trim(Entries& dropped) {
    size_t grammars = 0;
    size_t bytes = 0;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto place = next++;
      Entry& entry = **place;
      if (!entry.is_done) continue;
      if (entry.may_have_grown) {
        entry.may_have_grown = entry.grammar.use_count() > 1;
        entry.bytes = entry.key.size() + entry.grammar->bytes();
      }
      if (grammars < most_grammars_ && bytes + entry.bytes <= most_bytes_) {
        ++grammars;
        bytes += entry.bytes;
      } else {
        dropped.splice(dropped.end(), entries_, place);
      }
    }
  }

  const size_t most_grammars_;
  const size_t most_bytes_;
  std::mutex mutex_;
  std::condition_variable compiled_;
  Entries entries_;  // The one that was asked for last is first.
};

}  // namespace weft::constraint
