// The kernels that nvcc's generated code registers before main.
#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/program.h"
#include "tests/gpusim/ptx/parser.h"

namespace weft::gpusim {

class Registry {
 public:
  // The device code of one .cu file.
  struct Binary {
    struct Loaded {
      Module module;
      Addresses globals;
    };

    const void* fatbin = nullptr;
    std::map<int, Loaded> loaded;  // By architecture.
  };

  struct Kernel {
    Program program;
    int architecture = 0;
    size_t max_dynamic_shared_bytes = 0;
  };

  explicit Registry(GlobalMemory& memory) : memory_(memory) {}

  Binary& AddBinary(const void* fatbin) { return binaries_.emplace_back(Binary{fatbin}); }
  void AddKernel(Binary& binary, const void* stub, std::string_view name);

  // Decodes it on first use, from the newest PTX that the chip can run.
  Kernel& Find(const void* stub, int chip);

  std::vector<std::string_view> AllPtx() const;

 private:
  struct Entry {
    Binary* binary = nullptr;
    std::string_view name;
    std::map<int, Kernel> by_chip;
  };

  Binary::Loaded Load(std::string_view ptx);

  GlobalMemory& memory_;
  std::deque<Binary> binaries_;
  std::map<const void*, Entry> entries_;
};

}  // namespace weft::gpusim
