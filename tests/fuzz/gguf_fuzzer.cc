// The input is a GGUF file. All that a server would read from it is read.

#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/check.h"
#include "kernels/reference/reference.h"
#include "runtime/checkpoint/linear.h"
#include "runtime/model/layout.h"
#include "runtime/model/model_files.h"
#include "runtime/text/tokenizer.h"
#include "tests/runtime/checkpoint/scratch_folder.h"

namespace weft {
namespace {

bool IsOk(const absl::Status& status) {
  WEFT_CHECK(std::string(status.message()).find('\n') == std::string::npos);
  return status.ok();
}

void Fuzz(const std::string& input) {
  const ScratchFolder folder;
  folder.Write("model.gguf", input);
  const std::filesystem::path path = folder.path() / "model.gguf";
  if (const auto tokenizer = Tokenizer::Load(path); IsOk(tokenizer.status())) {
    (*tokenizer)->Encode("It's 1234 <s> words\n", true).IgnoreError();
  }
  const auto files = ModelFiles::Open(path);
  if (!IsOk(files.status())) return;
  TensorReader reader(1);
  for (const StoredLinear& layer : files->layout->body()) {
    const auto read = ReadFused({&layer, 1}, std::nullopt, {}, reader);
    if (!IsOk(read.status())) return;
    WEFT_CHECK(reference::Dequantize(read->at(0).matrix).columns == layer.inputs);
  }
}

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
