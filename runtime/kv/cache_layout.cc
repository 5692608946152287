#include "runtime/kv/cache_layout.h"

#include <algorithm>
#include <limits>

#include "kernels/batch.h"

namespace weft {
namespace {

constexpr int kLongest = std::numeric_limits<int>::max();

int PagesOf(int64_t tokens) { return static_cast<int>((tokens + kPageTokens - 1) / kPageTokens); }

}  // namespace

int PagesBehind(int window) { return PagesOf(window == 0 ? kLongest : window - 1); }

bool CacheLayout::has_windows() const {
  return std::ranges::any_of(tables, [](int window) { return window > 0; });
}

int64_t CacheLayout::PagesAt(int length) const {
  int64_t pages = state_pages;
  for (const int window : tables) pages += std::min(PagesOf(length), PagesBehind(window) + 1);
  return pages;
}

int CacheLayout::LongestIn(int64_t pages) const {
  int fits = 0;
  for (int step = kLongest / 2 + 1; step > 0; step /= 2) {
    if (LeastPagesFor(fits + step) <= pages) fits += step;
  }
  return fits;
}

}  // namespace weft
