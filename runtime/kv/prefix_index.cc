#include "runtime/kv/prefix_index.h"

#include <algorithm>

#include "kernels/check.h"

namespace weft {

PrefixIndex::PrefixIndex(int pages, int parts) : places_(pages), counts_(parts) {
  prefixes_.reserve(pages);  // So that steps seldom wait for a rehash.
}

Prefix& PrefixIndex::Extend(Prefix* parent, std::span<const int32_t, kPageTokens> tokens,
                            const std::string& salt) {
  PrefixKey key = parent != nullptr ? PrefixKey{.parent = parent->serial} : PrefixKey{.salt = salt};
  std::ranges::copy(tokens, key.tokens.begin());
  const auto [place, is_new] = prefixes_.try_emplace(std::move(key));
  Prefix& prefix = place->second;
  if (is_new) {
    prefix.blocks.assign(counts_.size(), kNone);
    prefix.serial = ++last_serial_;
    prefix.parent = parent;
    prefix.key = &place->first;
    if (parent != nullptr) ++parent->children;
  }
  ++prefix.holds;
  if (parent != nullptr) LetGo(*parent);
  return prefix;
}

void PrefixIndex::LetGo(Prefix& prefix) {
  --prefix.holds;
  for (Prefix* last = &prefix; last != nullptr && last->holds == 0 && last->children == 0;) {
    const auto place = prefixes_.find(*last->key);
    last = last->parent;
    prefixes_.erase(place);
    if (last != nullptr) --last->children;
  }
}

void PrefixIndex::Withdraw(Prefix& prefix) {
  auto node = prefixes_.extract(*prefix.key);
  node.key().parent = ++last_serial_;  // No prefix has this number.
  Prefix& moved = prefixes_.insert(std::move(node)).position->second;
  moved.withdrawn = true;
}

void PrefixIndex::Insert(int32_t block, Prefix& prefix, int part) {
  WEFT_CHECK(prefix.blocks[part] == kNone && !Contains(block));
  places_[block] = {&prefix, part};
  prefix.blocks[part] = block;
  ++prefix.holds;
  ++counts_[part];
}

void PrefixIndex::Erase(int32_t block) {
  if (!Contains(block)) return;
  const auto [prefix, part] = std::exchange(places_[block], {});
  prefix->blocks[part] = kNone;
  --counts_[part];
  LetGo(*prefix);
}

}  // namespace weft
