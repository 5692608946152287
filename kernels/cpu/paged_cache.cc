#include "kernels/cpu/paged_cache.h"

#include <algorithm>

namespace weft::cpu {
namespace {

constexpr int kRunPages = 16;

HeadLayout LayOutHead(const KvCacheShape& shape, size_t head_bytes) {
  WEFT_CHECK(SizeOf(shape.dtype) == sizeof(uint16_t));
  const CacheFormat format = shape.int8                   ? CacheFormat::kInt8
                             : shape.dtype == DType::kF16 ? CacheFormat::kF16
                                                          : CacheFormat::kBF16;
  if (shape.rotated == 0) return {format, shape.head_size, shape.head_size, head_bytes / 2};
  WEFT_CHECK(shape.kv_heads == 1 && !shape.int8);
  return {format, shape.rotated + shape.head_size, shape.head_size,
          shape.rotated * sizeof(uint16_t), /*is_latent=*/true};
}

}  // namespace

PagedCache::PagedCache(Machine& machine, const KvCacheShape& shape)
    : shape_(shape),
      head_bytes_(kPageTokens * shape.bytes_per_token() / shape.layers / shape.kv_heads),
      head_(LayOutHead(shape, head_bytes_)),
      shared_(static_cast<const HostPages*>(shape.placement.memory)) {
  const size_t page_bytes = kPageTokens * shape.bytes_per_token();
  if (shared_ == nullptr) {
    memory_ = machine.allocator.Dense(page_bytes * shape.pages, "the KV cache");
    return;
  }
  WEFT_CHECK(shape.placement.offset % Placement::kAlignment == 0);
  WEFT_CHECK(shape.placement.offset + page_bytes <= shared_->page_bytes());
}

size_t PagedCache::HeadStride(int page) const {
  if (shared_ != nullptr) return head_bytes_;
  return head_bytes_ * std::min(kRunPages, shape_.pages - page / kRunPages * kRunPages);
}

std::byte* PagedCache::Page(int layer, int head, int page) const {
  const size_t earlier_heads = (layer * shape_.kv_heads + head) * HeadStride(page);
  if (shared_ != nullptr) return shared_->Page(page) + shape_.placement.offset + earlier_heads;
  WEFT_CHECK(page >= 0 && page < shape_.pages);
  const size_t in_run = page % kRunPages;
  const size_t earlier = (page - in_run) * shape_.layers * shape_.kv_heads + in_run;
  return memory_.as<std::byte>() + earlier * head_bytes_ + earlier_heads;
}

}  // namespace weft::cpu
