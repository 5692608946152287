#pragma once

#include <cstddef>

#include "kernels/cpu/machine.h"
#include "kernels/cpu/page_memory.h"

namespace weft::cpu {

// In memory of its own, it is laid out as [runs of 16 pages][layers][heads][pages of the run]. So
// low page ids touch only the start of the memory, and yet one head's consecutive pages lie
// together. If it is placed, its part of each page is [layers][heads].
class PagedCache final : public KvCache {
 public:
  PagedCache(Machine& machine, const KvCacheShape& shape);

  size_t bytes() const override { return memory_.bytes(); }
  const KvCacheShape& shape() const { return shape_; }
  const HeadLayout& head() const { return head_; }

  // The sequence's pages in the table that this cache follows.
  PageRun PagesOf(const Batch& batch, int sequence) const {
    return batch.PagesOf(sequence, shape_.placement.table);
  }

  std::byte* Page(int layer, int head, int page) const;
  // Bytes from one head's part of the page to the next head's.
  size_t HeadStride(int page) const;

 private:
  KvCacheShape shape_;
  size_t head_bytes_;  // In one page.
  HeadLayout head_;
  const HostPages* shared_;  // Null unless it is placed.
  Memory memory_;
};

}  // namespace weft::cpu
