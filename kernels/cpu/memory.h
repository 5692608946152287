#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weft::cpu {

// Zeroed bytes on a cache line's boundary, which take real memory only once they are touched.
class Memory {
 public:
  Memory() = default;
  Memory(std::shared_ptr<std::byte> data, size_t bytes) : data_(std::move(data)), bytes_(bytes) {}

  // Null if the memory could not be had.
  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data_.get());
  }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<std::byte> data_;
  size_t bytes_ = 0;
};

// Maps memory, and remembers the first failure. `purpose` completes "no memory for ...".
class Allocator {
 public:
  // For what is touched here and there.
  Memory Sparse(size_t bytes, std::string_view purpose);
  // For what fills from its start and is streamed: on huge pages, where the system has them.
  Memory Dense(size_t bytes, std::string_view purpose);
  // As Dense, with small pieces sharing their huge pages.
  Memory Weights(size_t bytes);

  const std::optional<std::string>& failure() const { return failure_; }

 private:
  std::optional<std::string> failure_;
  std::weak_ptr<std::byte> chunk_;  // Lives as long as any piece of it.
  size_t chunk_used_ = 0;
};

}  // namespace weft::cpu
