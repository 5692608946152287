// The input is a safetensors file, or else a header on one line and then the data, which spares the
// fuzzer from keeping a length in step. Its 8 x 8 layer "a" is then read as each format.

#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/check.h"
#include "kernels/reference/reference.h"
#include "runtime/checkpoint/linear.h"
#include "tests/runtime/checkpoint/scratch_folder.h"

namespace weft {
namespace {

constexpr int kSide = 8;

void ReadLayer(const Checkpoint& checkpoint) {
  LayerFinder finder(checkpoint);
  const StoredLinear layer = finder.Linear("a", kSide, kSide, false);
  if (!finder.Finish().ok()) return;
  TensorReader reader(1);
  for (const int bits : {4, 8}) {
    const auto fused = ReadFused({&layer, 1}, bits, checkpoint.quantization(), reader);
    if (fused.ok()) WEFT_CHECK(reference::Dequantize(fused->at(0).matrix).columns == kSide);
  }
}

void Fuzz(const std::string& input) {
  const ScratchFolder folder;
  const size_t line = input.starts_with('{') ? input.find('\n') : std::string::npos;
  folder.Write("model.safetensors", line == std::string::npos ? input
                                                              : WithHeader(input.substr(0, line),
                                                                           input.substr(line + 1)));
  for (const WeightFormat format : {WeightFormat::kGptq, WeightFormat::kAwq,
                                    WeightFormat::kCompressedTensors, WeightFormat::kFp8}) {
    const auto checkpoint = Checkpoint::Open(folder.path(), {.format = format, .group_sizes = {4}});
    if (!checkpoint.ok()) {
      WEFT_CHECK(std::string(checkpoint.status().message()).find('\n') == std::string::npos);
      return;
    }
    ReadLayer(*checkpoint);
  }
}

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
