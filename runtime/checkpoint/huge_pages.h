// Every matrix passes through a buffer that lives only until the back end has repacked it. On small
// pages, faulting those buffers in takes longer than reading the file.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace weft {

// An empty vector with room for `count` values.
template <typename T>
std::vector<T> ReservedOnHugePages(size_t count) {
  constexpr size_t kHugePage = size_t{2} << 20;
  std::vector<T> values;
  values.reserve(count);
  const size_t lead = -reinterpret_cast<uintptr_t>(values.data()) % kHugePage;
  if (const size_t bytes = count * sizeof(T); bytes >= lead + kHugePage) {
    madvise(reinterpret_cast<std::byte*>(values.data()) + lead,
            (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return values;
}

template <typename T>
std::vector<T> ZerosOnHugePages(size_t count) {
  std::vector<T> values = ReservedOnHugePages<T>(count);
  values.resize(count);
  return values;
}

}  // namespace weft
