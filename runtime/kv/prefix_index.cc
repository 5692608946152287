#include "runtime/kv/prefix_index.h"

#include "kernels/check.h"

namespace weft {

PrefixIndex::PrefixIndex(int pages) : entries_(pages) {
  pages_.reserve(pages);  // So that no step waits for a rehash.
}

std::optional<int32_t> PrefixIndex::Find(const PageKey& key) const {
  const auto found = pages_.find(key);
  if (found == pages_.end()) return std::nullopt;
  return found->second;
}

void PrefixIndex::Insert(int32_t page, PageKey key) {
  const auto [inserted, is_new] = pages_.emplace(std::move(key), page);
  WEFT_CHECK(is_new && !Contains(page));
  entries_[page] = {&inserted->first, ++last_serial_};
}

void PrefixIndex::Erase(int32_t page) {
  if (Contains(page)) pages_.erase(pages_.find(*std::exchange(entries_[page].key, nullptr)));
}

}  // namespace weft
