#pragma once

#include <cstdint>
#include <vector>

namespace weft::bpe {

// Token ids, with a bit for each.
class IdSet {
 public:
  bool contains(int32_t id) const { return id >= 0 && id < bits_.size() && bits_[id]; }

  void Set(int32_t id, bool is_member) {
    if (id >= bits_.size()) bits_.resize(id + 1);
    bits_[id] = is_member;
  }

 private:
  std::vector<bool> bits_;
};

}  // namespace weft::bpe
