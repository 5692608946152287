#include "tests/gpusim/ptx/parser.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <unordered_map>

#include "tests/gpusim/failure.h"
#include "tests/gpusim/ptx/lexer.h"

namespace weft::gpusim {
namespace {

using Kind = Operand::Kind;

[[noreturn]] void Unknown(const char* what, std::string_view token) {
  Fail(FaultKind::kUnsupported, "unknown %s '%s'", what, std::string(token).c_str());
}

bool StartsNumber(std::string_view token) {
  return !token.empty() && (token[0] == '-' || (token[0] >= '0' && token[0] <= '9'));
}

Operand TakeNumber(Lexer& lexer) {
  const bool negative = lexer.TakeIf("-");
  const std::string text(lexer.Take());
  if (!StartsNumber(text)) Unknown("number", text);
  const char base = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : '\0';
  if (base == 'f' || base == 'd') {
    const auto bits = static_cast<int64_t>(std::strtoull(text.c_str() + 2, nullptr, 16));
    return {base == 'f' ? Kind::kBits : Kind::kDouble, bits};
  }
  if (text.find('.') != std::string::npos) {
    const double value = std::strtod(text.c_str(), nullptr);
    return {Kind::kDouble, std::bit_cast<int64_t>(negative ? -value : value)};
  }
  const uint64_t value = std::strtoull(text.c_str(), nullptr, 0);
  return {Kind::kBits, static_cast<int64_t>(negative ? -value : value)};
}

int64_t TakeInteger(Lexer& lexer) { return TakeNumber(lexer).value; }

int BitsOfType(std::string_view type) {
  if (type == ".pred") return 1;
  if (type.ends_with("64")) return 64;
  if (type.ends_with("32") || type.ends_with("16x2")) return 32;
  if (type.ends_with("16")) return 16;
  if (type.ends_with("8")) return 8;
  Unknown("type", type);
}

bool IsSpace(std::string_view token) {
  return token == ".global" || token == ".const" || token == ".shared" || token == ".local" ||
         token == ".param";
}

Variable TakeVariable(Lexer& lexer) {
  Variable variable{.space = lexer.Take()};
  if (lexer.TakeIf(".align")) variable.alignment = TakeInteger(lexer);
  const size_t element_bytes = BitsOfType(lexer.Take()) / 8;
  variable.alignment = std::max(variable.alignment, element_bytes);
  // What remains describes what a pointer points to.
  while (lexer.Peek().starts_with('.') || StartsNumber(lexer.Peek())) lexer.Take();
  variable.name = lexer.Take();
  variable.bytes = element_bytes;
  while (lexer.TakeIf("[")) {
    variable.bytes *= lexer.Peek() == "]" ? 0 : TakeInteger(lexer);
    lexer.Expect("]");
  }
  if (!lexer.TakeIf("=")) return variable;
  const bool braced = lexer.TakeIf("{");
  do {
    const auto bytes = std::bit_cast<std::array<std::byte, 8>>(TakeInteger(lexer));
    for (size_t i = 0; i < element_bytes; ++i) variable.initial.push_back(bytes[i]);
  } while (lexer.TakeIf(","));
  if (braced) lexer.Expect("}");
  return variable;
}

class KernelParser {
 public:
  KernelParser(const Module& module, std::string_view text) : module_(module), lexer_(text) {}

  Function Parse() {
    TakeHeader();
    while (!scopes_.empty()) TakeItem();
    return std::move(function_);
  }

 private:
  struct Scope {
    size_t first_statement = 0;
    // From a register's name, or from the stem of a numbered range, to its index.
    std::unordered_map<std::string_view, int> registers;
    std::unordered_map<std::string_view, int> labels;
  };

  using Position = std::array<int64_t, 3>;  // File, line, column.

  void TakeHeader() {
    lexer_.Expect("(");
    while (!lexer_.TakeIf(")")) {
      function_.variables.push_back(TakeVariable(lexer_));
      lexer_.TakeIf(",");
    }
    while (!lexer_.TakeIf("{")) {
      const std::string_view directive = lexer_.Take();
      int64_t product = TakeInteger(lexer_);
      while (lexer_.TakeIf(",")) product *= TakeInteger(lexer_);
      if (directive == ".maxntid") {
        function_.max_threads = product;
      } else if (directive == ".minnctapersm") {
        function_.min_blocks = product;
      } else if (directive == ".maxnreg") {
        function_.max_registers = product;
      } else {
        Unknown("directive", directive);
      }
    }
    scopes_.emplace_back();
  }

  void TakeItem() {
    if (lexer_.TakeIf("{")) {
      scopes_.push_back({function_.statements.size()});
    } else if (lexer_.TakeIf("}")) {
      CloseScope();
    } else if (lexer_.TakeIf(".loc")) {
      TakeLocation();
    } else if (lexer_.TakeIf(".pragma")) {
      lexer_.Take();
    } else if (lexer_.Peek().starts_with(".reg")) {
      TakeRegisters();
    } else if (IsSpace(lexer_.Peek())) {
      function_.variables.push_back(TakeVariable(lexer_));
    } else if (!lexer_.TakeIf(";")) {
      TakeStatement();
    }
  }

  // A label is known throughout the braces that hold it.
  void CloseScope() {
    const Scope& scope = scopes_.back();
    for (size_t i = scope.first_statement; i < function_.statements.size(); ++i) {
      for (Operand& operand : function_.statements[i].operands) {
        if (operand.kind != Kind::kSymbol) continue;
        const auto label = scope.labels.find(operand.name);
        if (label != scope.labels.end()) operand = {Kind::kLabel, label->second};
      }
    }
    scopes_.pop_back();
  }

  Position TakePosition() {
    return {TakeInteger(lexer_), TakeInteger(lexer_), TakeInteger(lexer_)};
  }

  void TakeLocation() {
    const Position position = TakePosition();
    const auto file = module_.files.find(position[0]);
    std::string source(file == module_.files.end() ? "?" : file->second);
    source += ":" + std::to_string(position[1]);
    if (lexer_.TakeIf(",")) {
      lexer_.TakeEnclosed("", "inlined_at");
      const auto caller = latest_source_.find(TakePosition());
      if (caller != latest_source_.end()) source += " < " + function_.sources[caller->second];
    }
    latest_source_[position] = function_.sources.size();
    function_.sources.push_back(std::move(source));
  }

  void TakeRegisters() {
    const std::string_view directive = lexer_.Take();  // Inline PTX may write ".reg.b32".
    const int bits = BitsOfType(directive == ".reg" ? lexer_.Take() : directive.substr(4));
    do {
      scopes_.back().registers[lexer_.Take()] = function_.register_bits.size();
      int64_t count = 1;
      if (lexer_.TakeIf("<")) {
        count = TakeInteger(lexer_);
        lexer_.Expect(">");
      }
      function_.register_bits.resize(function_.register_bits.size() + count, bits);
    } while (lexer_.TakeIf(","));
  }

  void TakeStatement() {
    Statement statement{.source = static_cast<int>(function_.sources.size()) - 1};
    if (lexer_.TakeIf("@")) {
      statement.guard_negated = lexer_.TakeIf("!");
      statement.guard = TakeName();
    }
    statement.opcode = lexer_.Take();
    if (statement.opcode.empty() || statement.opcode[0] == '.') {
      Unknown("directive", statement.opcode);
    }
    if (lexer_.TakeIf(":")) {
      if (!scopes_.back().labels.emplace(statement.opcode, function_.statements.size()).second) {
        Unknown("second use of the label", statement.opcode);
      }
      return;
    }
    if (lexer_.Peek() != ";") statement.operands = TakeOperands();
    lexer_.Expect(";");
    function_.statements.push_back(std::move(statement));
  }

  std::vector<Operand> TakeOperands() {
    std::vector<Operand> operands;
    do {
      operands.push_back(TakeOperand());
    } while (lexer_.TakeIf(","));
    return operands;
  }

  Operand TakeOperand() {
    if (lexer_.TakeIf("{") || lexer_.TakeIf("(")) {
      Operand list{.kind = Kind::kList};
      if (lexer_.Peek() != ")") list.elements = TakeOperands();
      if (!lexer_.TakeIf(")")) lexer_.Expect("}");
      return list;
    }
    if (lexer_.TakeIf("[")) {
      Operand address{.kind = Kind::kAddress};
      address.elements.push_back(StartsNumber(lexer_.Peek()) ? TakeNumber(lexer_) : TakeName());
      while (lexer_.TakeIf("+") || lexer_.Peek() == "-") address.value += TakeInteger(lexer_);
      if (lexer_.TakeIf(",")) address.elements.push_back(TakeOperand());
      lexer_.Expect("]");
      return address;
    }
    if (StartsNumber(lexer_.Peek())) return TakeNumber(lexer_);
    Operand name = TakeName();
    if (lexer_.TakeIf("|")) return {.kind = Kind::kList, .elements = {name, TakeName()}};
    if (name.kind == Kind::kSymbol && lexer_.TakeIf("+")) name.value = TakeInteger(lexer_);
    return name;
  }

  Operand TakeName() {
    const std::string_view name = lexer_.Take();
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->registers.find(name); found != scope->registers.end()) {
        return {Kind::kRegister, found->second};
      }
      if (const auto found = scope->registers.find(stem); found != scope->registers.end()) {
        return {Kind::kRegister, found->second + static_cast<int>(std::strtol(
                                                     name.data() + stem.size(), nullptr, 10))};
      }
    }
    function_.symbols.insert(name);
    return {Kind::kSymbol, 0, name};
  }

  const Module& module_;
  Lexer lexer_;
  Function function_;
  std::vector<Scope> scopes_;
  std::map<Position, int> latest_source_;
};

// Takes what is left of a function or a section, and returns it.
std::string_view TakeDefinition(Lexer& lexer) {
  const char* const begin = lexer.Peek().data();
  while (!lexer.Peek().empty() && lexer.Peek() != "{" && lexer.Peek() != ";") lexer.Take();
  if (lexer.TakeIf("{")) lexer.TakeEnclosed("{", "}");
  return {begin, static_cast<size_t>(lexer.Peek().data() - begin)};
}

}  // namespace

Module ParseModule(std::string_view text) {
  Module module;
  Lexer lexer(text);
  while (!lexer.Peek().empty()) {
    if (IsSpace(lexer.Peek())) {
      module.variables.push_back(TakeVariable(lexer));
      continue;
    }
    const std::string_view token = lexer.Take();
    if (token == ".entry") {
      const std::string_view name = lexer.Take();
      module.kernels[name] = TakeDefinition(lexer);
    } else if (token == ".func" || token == ".section") {
      TakeDefinition(lexer);
    } else if (token == ".file") {
      const int64_t number = TakeInteger(lexer);
      const std::string_view quoted = lexer.Take();
      const size_t name = quoted.find_last_of("/\"", quoted.size() - 2) + 1;
      module.files[number] = quoted.substr(name, quoted.size() - 1 - name);
    } else if (token == ".version" || token == ".target" || token == ".address_size") {
      lexer.Take();
    } else if (token != ".visible" && token != ".extern" && token != ".weak" && token != ";") {
      Unknown("directive", token);
    }
  }
  return module;
}

Function ParseKernel(const Module& module, std::string_view name) {
  const auto kernel = module.kernels.find(name);
  if (kernel == module.kernels.end()) Unknown("kernel", name);
  return KernelParser(module, kernel->second).Parse();
}

std::string Demangle(std::string_view name) {
  std::string text(name);
  if (char* plain = abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr)) {
    text = plain;
    std::free(plain);
  }
  return text;
}

}  // namespace weft::gpusim
