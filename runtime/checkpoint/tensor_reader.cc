#include "runtime/checkpoint/tensor_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/check.h"
#include "kernels/half.h"
#include "kernels/minifloat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {
namespace {

// Small enough to be checked and hashed while it is still in the cache.
constexpr size_t kPieceBytes = size_t{256} << 10;

// With the type fixed, the compiler vectorizes the loop.
template <DType kType>
void Widen(const std::byte* from, std::span<float> to) {
  for (size_t i = 0; i < to.size(); ++i) to[i] = LoadFloat(from, kType, i);
}

// In an infinity or a NaN, every bit of the exponent is set. With no early exit, the compiler
// vectorizes the loop.
template <typename Bits>
bool AnyHasAllOf(Bits exponent, std::span<const std::byte> bytes) {
  Bits found = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i) {
    Bits value = 0;
    std::memcpy(&value, bytes.data() + i * sizeof(Bits), sizeof(Bits));
    found |= static_cast<Bits>((value & exponent) == exponent);
  }
  return found != 0;
}

bool AreFinite(std::span<const std::byte> bytes, const StoredTensor& tensor) {
  if (tensor.type == "F8_E4M3") return !AnyHasAllOf<uint8_t>(0x7F, bytes);
  const std::optional<DType> dtype = tensor.float_type();
  if (!dtype) return true;
  if (dtype == DType::kF32) return !AnyHasAllOf<uint32_t>(0x7F800000, bytes);
  return !AnyHasAllOf<uint16_t>(dtype == DType::kF16 ? 0x7C00 : 0x7F80, bytes);
}

}  // namespace

void ToFloats(const std::byte* from, DType dtype, std::span<float> to) {
  switch (dtype) {
    case DType::kF32:
      return Widen<DType::kF32>(from, to);
    case DType::kF16:
      return Widen<DType::kF16>(from, to);
    case DType::kBF16:
      return Widen<DType::kBF16>(from, to);
  }
}

absl::Status NotFinite(const StoredTensor& tensor) {
  return tensor.Error("holds a NaN or an infinity; the checkpoint is damaged");
}

absl::StatusOr<bool> HoldTheSameValues(const StoredTensor& a, const StoredTensor& b) {
  if (a.type != b.type || a.shape != b.shape || a.bytes != b.bytes) return false;
  std::vector<char> of_a;
  std::vector<char> of_b;
  for (uint64_t offset = 0; offset < a.bytes && of_a == of_b; offset += kPieceBytes) {
    of_a.resize(std::min<uint64_t>(kPieceBytes, a.bytes - offset));
    of_b.resize(of_a.size());
    WEFT_RETURN_IF_ERROR(a.file->Read(a, offset, std::as_writable_bytes(std::span(of_a))));
    WEFT_RETURN_IF_ERROR(b.file->Read(b, offset, std::as_writable_bytes(std::span(of_b))));
  }
  return of_a == of_b;
}

void TensorReader::AddToDigest(std::string_view label, std::span<const std::byte> bytes) {
  digest_ +=
      XXH3_64bits_withSeed(bytes.data(), bytes.size(), XXH3_64bits(label.data(), label.size()));
}

absl::Status TensorReader::ReadPart(const StoredTensor& tensor, uint64_t offset,
                                    std::span<std::byte> to) {
  WEFT_RETURN_IF_ERROR(tensor.file->Read(tensor, offset, to));
  if (!AreFinite(to, tensor)) return NotFinite(tensor);
  AddToDigest(absl::StrCat(tensor.name, " ", tensor.type, " ", offset), to);
  return absl::OkStatus();
}

absl::Status TensorReader::Read(const StoredTensor& tensor, std::span<std::byte> to) {
  WEFT_CHECK(to.size() == tensor.bytes);
  return ForEachPiece(threads_, to.size(), kPieceBytes, [&](size_t first, size_t size) {
    return ReadPart(tensor, first, to.subspan(first, size));
  });
}

absl::StatusOr<std::vector<uint8_t>> TensorReader::ReadBytes(const StoredTensor& tensor) {
  std::vector<uint8_t> bytes = ZerosOnHugePages<uint8_t>(tensor.bytes);
  WEFT_RETURN_IF_ERROR(Read(tensor, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::StatusOr<std::vector<uint32_t>> TensorReader::ReadWords(const StoredTensor& tensor) {
  std::vector<uint32_t> words = ZerosOnHugePages<uint32_t>(tensor.bytes / sizeof(uint32_t));
  WEFT_RETURN_IF_ERROR(Read(tensor, std::as_writable_bytes(std::span(words))));
  return words;
}

absl::StatusOr<std::vector<float>> TensorReader::ReadFloats(const StoredTensor& tensor) {
  const DType dtype = tensor.float_type().value();
  std::vector<std::byte> bytes(tensor.bytes);
  WEFT_RETURN_IF_ERROR(Read(tensor, bytes));
  std::vector<float> values(bytes.size() / SizeOf(dtype));
  ToFloats(bytes.data(), dtype, values);
  return values;
}

absl::StatusOr<std::vector<float>> TensorReader::ReadScales(const StoredTensor& tensor) {
  if (tensor.float_type()) return ReadFloats(tensor);
  WEFT_ASSIGN_OR_RETURN(const std::vector<uint8_t> codes, ReadBytes(tensor));
  std::vector<float> scales(codes.size());
  if (tensor.type == "F8_E4M3") {
    std::ranges::transform(codes, scales.begin(), E4M3ToFloat);
    return scales;
  }
  if (std::ranges::max(codes) > kLargestScaleExponent) return NotFinite(tensor);
  std::ranges::transform(codes, scales.begin(), ScaleWithExponent);
  return scales;
}

}  // namespace weft
