#pragma once

#include <cstddef>

#include "kernels/cpu/machine.h"

namespace weft::cpu {

// The pages lie end to end, so low ids touch only the start of the memory.
class HostPages final : public PageMemory {
 public:
  HostPages(Allocator& allocator, int pages, size_t page_bytes)
      : pages_(pages),
        page_bytes_(page_bytes),
        memory_(allocator.Dense(pages * page_bytes, "the KV cache")) {
    WEFT_CHECK(page_bytes % Placement::kAlignment == 0);
  }

  size_t bytes() const override { return memory_.bytes(); }
  size_t page_bytes() const { return page_bytes_; }

  std::byte* Page(int page) const {
    WEFT_CHECK(page >= 0 && page < pages_);
    return memory_.as<std::byte>() + page * page_bytes_;
  }

 private:
  int pages_;
  size_t page_bytes_;
  Memory memory_;
};

}  // namespace weft::cpu
