#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "kernels/cuda/base/context.h"

namespace weft::cuda {

// Owns bytes on the device, or pinned bytes on the host. It is empty once the context has failed.
// `purpose` completes "for ..." in the error, which gives the figures.
class Memory {
 public:
  Memory() = default;

  static Memory OnDevice(Context& context, size_t bytes, std::string_view purpose);
  static Memory Zeroed(Context& context, size_t bytes, std::string_view purpose);
  static Memory Pinned(Context& context, size_t bytes, std::string_view purpose);

  template <typename T>
  static Memory CopyOf(Context& context, const std::vector<T>& values, std::string_view purpose) {
    Memory memory = OnDevice(context, values.size() * sizeof(T), purpose);
    context.CopyToDevice(memory.as<void>(), values.data(), memory.bytes());
    return memory;
  }

  // Aligned to 256 bytes, and null if there are none.
  template <typename T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }
  size_t bytes() const { return data_ ? bytes_ : 0; }

 private:
  struct Release {
    Context* context;
    cudaError_t (*function)(void*);
    void operator()(void* data) const {
      if (!context->hangs()) context->Check(function(data), "freeing memory");
    }
  };

  Memory(void* data, size_t bytes, Release release) : data_(data, release), bytes_(bytes) {}

  std::unique_ptr<void, Release> data_;
  size_t bytes_ = 0;
};

}  // namespace weft::cuda
