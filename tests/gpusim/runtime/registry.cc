#include "tests/gpusim/runtime/registry.h"

#include <algorithm>

#include "tests/gpusim/failure.h"
#include "tests/gpusim/ptx/fatbin.h"
#include "tests/gpusim/runtime/chips.h"
#include "tests/gpusim/runtime/streams.h"

namespace weft::gpusim {
namespace {

// PTX runs on its own chip and on later ones, unless its target ends in "a", as sm_90a does.
bool RunsOn(int chip, const PtxImage& image) {
  const std::string specific = Format(".target sm_%da", image.architecture);
  return image.text.find(specific) == std::string_view::npos ? image.architecture <= chip
                                                             : image.architecture == chip;
}

}  // namespace

void Registry::AddKernel(Binary& binary, const void* stub, std::string_view name) {
  entries_.try_emplace(stub, Entry{&binary, name});
}

Registry::Binary::Loaded Registry::Load(std::string_view ptx) {
  Binary::Loaded loaded{ParseModule(ptx)};
  for (const Variable& variable : loaded.module.variables) {
    if (variable.space == ".shared") continue;
    const size_t bytes = std::max(variable.bytes, variable.initial.size());
    const uint64_t address = loaded.globals[variable.name] = memory_.Allocate(bytes);
    memory_.Fill(address, bytes, 0);
    std::ranges::copy(variable.initial, memory_.Range(address, bytes));
  }
  return loaded;
}

Registry::Kernel& Registry::Find(const void* stub, int chip) {
  const auto found = entries_.find(stub);
  if (found == entries_.end()) throw Refusal{cudaErrorInvalidDeviceFunction};
  auto& [binary, name, by_chip] = found->second;
  if (by_chip.contains(chip)) return by_chip[chip];

  PtxImage best;
  for (const PtxImage& image : ReadFatbin(binary->fatbin)) {
    if (RunsOn(chip, image) && image.architecture > best.architecture) best = image;
  }
  if (best.text.empty()) throw Refusal{cudaErrorNoKernelImageForDevice};
  try {
    if (!binary->loaded.contains(best.architecture)) {
      binary->loaded.emplace(best.architecture, Load(best.text));
    }
    const Binary::Loaded& loaded = binary->loaded[best.architecture];
    Kernel kernel{Compile(loaded.module, name, loaded.globals), best.architecture};
    kernel.max_dynamic_shared_bytes = kSharedBytesWithoutOptIn - kernel.program.static_shared_bytes;
    return by_chip[chip] = std::move(kernel);
  } catch (Failure& failure) {
    failure.message += "\n  kernel " + Demangle(name);
    throw;
  }
}

std::vector<std::string_view> Registry::AllPtx() const {
  std::vector<std::string_view> texts;
  for (const Binary& binary : binaries_) {
    for (const PtxImage& image : ReadFatbin(binary.fatbin)) texts.push_back(image.text);
  }
  return texts;
}

}  // namespace weft::gpusim
