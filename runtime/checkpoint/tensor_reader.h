// Reads tensors, and keeps a digest of all that it has read.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft {

// Converts to.size() values.
void ToFloats(const std::byte* from, DType dtype, std::span<float> to);

// 255 is a NaN, and the two powers below it would make an FP4 code of 6 infinite.
inline constexpr uint8_t kLargestScaleExponent = 252;

// 2^(exponent - 127)
inline float ScaleWithExponent(uint32_t exponent) {
  return exponent == 0 ? 0x1p-127f : std::bit_cast<float>(exponent << 23);
}

// The error for a tensor that holds a NaN or an infinity.
absl::Status NotFinite(const StoredTensor& tensor);

absl::StatusOr<bool> HoldTheSameValues(const StoredTensor& a, const StoredTensor& b);

// Every read refuses a NaN or an infinity in a float tensor. Thread-safe.
class TensorReader {
 public:
  explicit TensorReader(int threads) : threads_(threads) {}

  int threads() const { return threads_; }

  // On the caller's thread. The part must hold whole values.
  absl::Status ReadPart(const StoredTensor& tensor, uint64_t offset, std::span<std::byte> to);

  // These read a whole tensor, on several threads if it is large.
  absl::Status Read(const StoredTensor& tensor, std::span<std::byte> to);
  absl::StatusOr<std::vector<uint8_t>> ReadBytes(const StoredTensor& tensor);
  absl::StatusOr<std::vector<uint32_t>> ReadWords(const StoredTensor& tensor);
  absl::StatusOr<std::vector<float>> ReadFloats(const StoredTensor& tensor);
  // Also takes E4M3 numbers, and bytes e that stand for 2^(e - 127).
  absl::StatusOr<std::vector<float>> ReadScales(const StoredTensor& tensor);

  void AddToDigest(std::string_view label, std::span<const std::byte> bytes);

  // A sum over the parts that were read, so that their order does not matter, nor their files.
  uint64_t digest() const { return digest_; }

 private:
  int threads_;
  std::atomic<uint64_t> digest_ = 0;
};

}  // namespace weft
