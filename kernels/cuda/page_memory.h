#pragma once

#include <cstddef>

#include "kernels/backend.h"
#include "kernels/check.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"

namespace weft::cuda {

// Page p starts at data() + p * page_bytes(). Its bytes may hold anything until they are written.
class DevicePages final : public PageMemory {
 public:
  DevicePages(Context& context, int pages, size_t page_bytes)
      : pages_(pages),
        page_bytes_(page_bytes),
        memory_(Memory::OnDevice(context, pages * page_bytes, "the KV cache")) {
    WEFT_CHECK(page_bytes % Placement::kAlignment == 0);
  }

  size_t bytes() const override { return memory_.bytes(); }
  // Null once the context has failed.
  char* data() const { return memory_.as<char>(); }
  int pages() const { return pages_; }
  size_t page_bytes() const { return page_bytes_; }

 private:
  int pages_;
  size_t page_bytes_;
  Memory memory_;
};

}  // namespace weft::cuda
