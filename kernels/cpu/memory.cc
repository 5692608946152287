#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "kernels/tensor.h"

namespace weft::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kChunkBytes = size_t{128} << 20;

}  // namespace

Memory Allocator::Sparse(size_t bytes, std::string_view purpose) {
  if (failure_) return {};
  // The margin lets Dense align the start, and kernels read or prefetch a little past the end.
  const size_t mapped = bytes + 2 * kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    const std::error_code error(errno, std::generic_category());
    failure_ = "no memory for " + std::string(purpose) + " (" +
               std::to_string(CeilDiv(bytes, size_t{1} << 20)) + " MiB): " + error.message();
    return {};
  }
  madvise(start, mapped, MADV_NOHUGEPAGE);
  const size_t padding = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  return {{static_cast<std::byte*>(start) + padding,
           [start, mapped](std::byte* /*data*/) { munmap(start, mapped); }},
          bytes};
}

Memory Allocator::Dense(size_t bytes, std::string_view purpose) {
  Memory memory = Sparse(bytes, purpose);
  if (!failure_) madvise(memory.as<void>(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

Memory Allocator::Weights(size_t bytes) {
  if (bytes > kChunkBytes / 8) return Dense(bytes, "weights");
  std::shared_ptr<std::byte> chunk = chunk_.lock();
  if (!chunk || chunk_used_ + bytes > kChunkBytes) {
    const auto memory = std::make_shared<Memory>(Dense(kChunkBytes, "weights"));
    chunk_ = chunk = {memory, memory->as<std::byte>()};
    chunk_used_ = 0;
  }
  if (failure_) return {};
  std::byte* piece = chunk.get() + chunk_used_;
  chunk_used_ += RoundUp(bytes, size_t{64});
  return {{chunk, piece}, bytes};
}

}  // namespace weft::cpu
