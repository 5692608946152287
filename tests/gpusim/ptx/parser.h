// The syntax of PTX, with no meaning given to any opcode. Views point into the text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::gpusim {

struct Operand {
  enum class Kind {
    kRegister,  // `value` indexes Function::register_bits.
    kBits,      // An integer, or the bits of a float.
    kDouble,    // `value` holds its bits.
    kSymbol,    // A variable or a special register; `value` is an offset from it.
    kLabel,     // `value` indexes Function::statements.
    kAddress,   // [elements[0] + value], and for a tensor a list of coordinates.
    kList,      // {a, b} or a|b
  };

  Kind kind = Kind::kBits;
  int64_t value = 0;
  std::string_view name;
  std::vector<Operand> elements;
};

struct Statement {
  std::string_view opcode;  // With its modifiers.
  std::optional<Operand> guard;
  bool guard_negated = false;
  std::vector<Operand> operands;
  int source = -1;  // Index into Function::sources.
};

struct Variable {
  std::string_view space;  // ".shared", ".param" and so on.
  std::string_view name;
  size_t bytes = 0;  // 0 for dynamic shared memory.
  size_t alignment = 1;
  std::vector<std::byte> initial;
};

struct Function {
  std::vector<Variable> variables;  // The parameters come first, in order.
  std::vector<int> register_bits;   // 1 for a predicate.
  std::vector<Statement> statements;
  std::set<std::string_view> symbols;  // All that the statements name.
  std::vector<std::string> sources;
  // The launch bounds, each 0 if it is not given.
  int max_threads = 0;
  int min_blocks = 0;
  int max_registers = 0;

  std::string SourceOf(const Statement& statement) const {
    return statement.source < 0 ? "an unknown line" : sources[statement.source];
  }
};

// A kernel is parsed only when it is wanted, since most programs launch few of theirs.
struct Module {
  std::map<std::string_view, std::string_view> kernels;  // From mangled name to text.
  std::vector<Variable> variables;
  std::map<int64_t, std::string_view> files;
};

Module ParseModule(std::string_view text);
Function ParseKernel(const Module& module, std::string_view name);

std::string Demangle(std::string_view name);

}  // namespace weft::gpusim
