#include "tests/gpusim/ptx/fatbin.h"

#include <cstdint>
#include <cstring>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

constexpr uint32_t kWrapperMagic = 0x466243B1;
constexpr uint32_t kFatbinMagic = 0xBA55ED50;
constexpr uint16_t kPtxEntry = 1;

template <typename T>
T Field(const void* record, size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(record) + offset, sizeof value);
  return value;
}

}  // namespace

std::vector<PtxImage> ReadFatbin(const void* wrapper) {
  const char* fatbin = Field<const char*>(wrapper, 8);
  if (Field<uint32_t>(wrapper, 0) != kWrapperMagic || Field<uint32_t>(fatbin, 0) != kFatbinMagic) {
    Fail(FaultKind::kUnsupported, "this nvcc lays out its fatbins in an unknown way");
  }
  const char* entry = fatbin + Field<uint16_t>(fatbin, 6);
  const char* const end = entry + Field<uint64_t>(fatbin, 8);
  std::vector<PtxImage> images;
  while (entry < end) {
    const char* payload = entry + Field<uint32_t>(entry, 4);
    const auto payload_bytes = Field<uint64_t>(entry, 8);
    if (Field<uint16_t>(entry, 0) == kPtxEntry) {
      const auto compressed_bytes = Field<uint32_t>(entry, 16);
      if (compressed_bytes != 0) {
        Fail(FaultKind::kUnsupported, "the PTX is compressed: use -Xfatbin=-compress=false");
      }
      images.push_back({Field<int32_t>(entry, 28), {payload, strnlen(payload, payload_bytes)}});
    }
    entry = payload + payload_bytes;
  }
  return images;
}

}  // namespace weft::gpusim
