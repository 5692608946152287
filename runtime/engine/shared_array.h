#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace weft {

// An array that never changes, so that its copies share one allocation, on any threads.
template <typename T>
class SharedArray {
 public:
  SharedArray() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): it stands wherever a vector would.
  SharedArray(std::vector<T> items)
      : items_(std::make_shared<const std::vector<T>>(std::move(items))) {}
  SharedArray(std::initializer_list<T> items) : SharedArray(std::vector<T>(items)) {}

  const T* data() const { return items_ ? items_->data() : nullptr; }
  size_t size() const { return items_ ? items_->size() : 0; }
  bool empty() const { return size() == 0; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  const T& operator[](size_t index) const { return (*items_)[index]; }

 private:
  std::shared_ptr<const std::vector<T>> items_;
};

}  // namespace weft
