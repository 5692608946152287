#include "tests/gpusim/exec/program.h"

#include <algorithm>
#include <utility>

#include "kernels/tensor.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/exec/register_packing.h"
#include "tests/gpusim/exec/special_registers.h"
#include "tests/gpusim/ptx/parser.h"

namespace weft::gpusim {
namespace {

// A multiple of the banks' width, so that it changes no conflict.
constexpr size_t kSharedGap = 128;

// ptxas gives each thread the most that a setmaxnreg names, as far as the kernel's bounds allow.
int RegistersAtEntry(const Function& function) {
  constexpr int kInMultiprocessor = 65536;
  int most = 0;
  for (const Statement& statement : function.statements) {
    if (!statement.opcode.starts_with("setmaxnreg") || statement.operands.empty()) continue;
    most = std::max<int>(most, statement.operands[0].value);
  }
  const int threads = RoundUp(function.max_threads, 4 * kLanes) * function.min_blocks;
  return std::min(most, threads > 0 ? kInMultiprocessor / threads / 8 * 8 : function.max_registers);
}

// Until registers are packed, an operand's name is a PTX register's index or, beyond those, counts
// the slots that follow the registers.
class Compiler : public Names {
 public:
  Compiler(const Module& module, std::string_view kernel, Addresses globals)
      : function_(ParseKernel(module, kernel)), addresses_(std::move(globals)) {
    program_.name = Demangle(kernel);
    program_.max_threads = function_.max_threads > 0 ? function_.max_threads : kMaxWarps * kLanes;
    program_.registers_at_entry = RegistersAtEntry(function_);
    addresses_["WARP_SZ"] = kLanes;
    for (const Variable& variable : module.variables) Place(variable);
    for (const Variable& variable : function_.variables) Place(variable);
    program_.dynamic_shared_offset = RoundUp(shared_end_, dynamic_alignment_);
    for (const std::string_view name : dynamic_arrays_) {
      addresses_[name] = program_.dynamic_shared_offset;
    }
    scratch_ = Reserve(2);
  }

  Program Finish() {
    function_.statements.push_back({.opcode = "exit"});
    for (const Statement& statement : function_.statements) Decode(statement);
    AssignSlots();
    return std::move(program_);
  }

  Slot Constant(uint64_t value, int bits) override {
    const bool wide = bits == 64;
    const auto [entry, added] = constants_.try_emplace({wide ? value : value & ~0u, wide});
    if (added) {
      entry->second = Reserve(wide ? 2 : 1);
      program_.constants.push_back({entry->second, static_cast<uint32_t>(value)});
      if (wide) program_.constants.push_back({entry->second + 1, uint32_t(value >> 32)});
    }
    return entry->second;
  }

  Slot Symbol(const Operand& symbol, int bits) override {
    if (const auto found = addresses_.find(symbol.name); found != addresses_.end()) {
      return Constant(found->second + symbol.value, bits);
    }
    const int special = FindSpecial(symbol.name);
    if (special < 0 || bits == 64) return kNoSlot;
    for (const SpecialRegister& known : program_.specials) {
      if (known.special == special) return known.slot;
    }
    return program_.specials.emplace_back(SpecialRegister{Reserve(1), special}).slot;
  }

  Slot Scratch() override { return scratch_; }

 private:
  Slot Reserve(int slots) {
    return function_.register_bits.size() + std::exchange(reserved_, reserved_ + slots);
  }

  void Place(const Variable& variable) {
    const auto place_at = [&](size_t& end, size_t alignment) {
      const Extent extent = {RoundUp(end, alignment), variable.bytes};
      addresses_[variable.name] = extent.offset;
      end = extent.offset + extent.bytes;
      return extent;
    };
    if (variable.space == ".param") {
      program_.parameters.push_back(place_at(program_.parameter_bytes, variable.alignment));
    } else if (variable.space == ".local") {
      place_at(program_.local_bytes, variable.alignment);
    } else if (variable.space == ".shared" && function_.symbols.contains(variable.name)) {
      const size_t alignment = std::max<size_t>(variable.alignment, 16);
      if (variable.bytes == 0) {
        dynamic_arrays_.push_back(variable.name);
        dynamic_alignment_ = std::max(dynamic_alignment_, alignment);
        return;
      }
      program_.shared_arrays.push_back(place_at(shared_end_, alignment));
      shared_end_ += kSharedGap;
      program_.static_shared_bytes =
          RoundUp(program_.static_shared_bytes, variable.alignment) + variable.bytes;
    }
  }

  void Decode(const Statement& statement) {
    Decoder decoder(function_, statement, *this);
    const bool known = DecodeMove(decoder) || DecodeConvert(decoder) || DecodeBulkCopy(decoder) ||
                       DecodeLoadStore(decoder) || DecodeMbarrier(decoder) ||
                       DecodeWarpgroup(decoder) || DecodeAtomic(decoder) || DecodeMatrix(decoder) ||
                       DecodeWarp(decoder) || DecodeControl(decoder) || DecodeBits(decoder) ||
                       DecodeInteger(decoder) || DecodeFloat(decoder) || DecodeHalf(decoder);
    if (!known) decoder.Unsupported("unknown instruction");
    decoder.Finish();
    decoder.instruction().index = program_.instructions.size();
    program_.instructions.push_back(decoder.instruction());
    program_.opcodes.push_back(statement.opcode);
    program_.sources.push_back(function_.SourceOf(statement));
    program_.uses_async_proxy |=
        statement.opcode.starts_with("wgmma") || statement.opcode.starts_with("cp.async.bulk");
  }

  void AssignSlots() {
    const Packing packing = PackRegisters(program_.instructions, function_.register_bits);
    const int registers = packing.slot_of.size();
    const auto assign = [&](Slot& name) {
      if (name == kNoSlot) return;
      name = name < registers ? packing.slot_of[name] : name - registers + packing.slots;
    };
    for (Instruction& instruction : program_.instructions) {
      assign(instruction.guard);
      std::for_each_n(instruction.operands, instruction.operand_count, assign);
      std::ranges::for_each(instruction.fragments, assign);
      instruction.watched =
          std::any_of(instruction.operands, instruction.operands + instruction.operand_count,
                      [&](Slot slot) { return slot < packing.watched_slots; });
    }
    for (auto& constant : program_.constants) assign(constant.slot);
    for (auto& special : program_.specials) assign(special.slot);
    program_.watched_slots = packing.watched_slots;
    program_.variable_slots = packing.slots;
    program_.slots = packing.slots + reserved_;
  }

  Function function_;
  Addresses addresses_;
  Program program_;
  std::map<std::pair<uint64_t, bool>, Slot> constants_;
  int reserved_ = 0;
  Slot scratch_ = kNoSlot;
  size_t shared_end_ = 1024;  // A GPU keeps the first kilobyte too.
  std::vector<std::string_view> dynamic_arrays_;
  size_t dynamic_alignment_ = 16;
};

}  // namespace

Program Compile(const Module& module, std::string_view kernel, const Addresses& globals) {
  return Compiler(module, kernel, globals).Finish();
}

}  // namespace weft::gpusim
