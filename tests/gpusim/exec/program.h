// A kernel, decoded and ready to run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

struct Module;

struct Extent {
  size_t offset = 0;
  size_t bytes = 0;
};

struct Constant {
  Slot slot = 0;
  uint32_t value = 0;
};

struct SpecialRegister {
  Slot slot = 0;
  int special = 0;  // As FindSpecial gives it.
};

struct Program {
  std::string name;  // Demangled.
  std::vector<Instruction> instructions;
  std::vector<std::string_view> opcodes;  // For each instruction, as are `sources`.
  std::vector<std::string> sources;

  int variable_slots = 0;  // These come first; constants and special registers follow.
  int watched_slots = 0;   // The first of those, which wgmmas may hold.
  int slots = 0;
  std::vector<Constant> constants;
  std::vector<SpecialRegister> specials;

  std::vector<Extent> parameters;
  size_t parameter_bytes = 0;
  size_t local_bytes = 0;
  // Shared arrays lie apart, so that running off one does not reach the next.
  std::vector<Extent> shared_arrays;
  size_t static_shared_bytes = 0;
  size_t dynamic_shared_offset = 0;
  int max_threads = 0;
  int registers_at_entry = 0;     // For each thread; 0 if the launch bounds do not fix it.
  bool uses_async_proxy = false;  // It has a wgmma or a bulk copy.

  std::string Describe(int instruction) const {
    return std::string(opcodes[instruction]) + " at " + sources[instruction];
  }
};

using Addresses = std::map<std::string_view, uint64_t>;

// `globals` holds the module's variables in global and constant memory.
Program Compile(const Module& module, std::string_view kernel, const Addresses& globals);

}  // namespace weft::gpusim
