#include "tests/gpusim/ptx/fusion.h"

#include <algorithm>
#include <initializer_list>

#include "tests/gpusim/ptx/parser.h"

namespace weft::gpusim {
namespace {

bool Mentions(const Statement& statement, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return statement.opcode.find(part) != std::string_view::npos;
  });
}

bool IsUnrounded(const Statement& statement, std::initializer_list<std::string_view> mnemonics) {
  return std::ranges::count(mnemonics, statement.opcode.substr(0, 4)) > 0 &&
         Mentions(statement, {".f16", ".bf16", ".f32", ".f64"}) &&
         !Mentions(statement, {".rn", ".rz", ".rm", ".rp"});
}

std::vector<int64_t> RegistersOf(const Operand& operand) {
  if (operand.kind == Operand::Kind::kRegister) return {operand.value};
  std::vector<int64_t> registers;
  for (const Operand& element : operand.elements) {
    if (element.kind == Operand::Kind::kRegister) registers.push_back(element.value);
  }
  return registers;
}

// For each register, an unrounded product that it may hold.
using Products = std::vector<const Statement*>;

const Statement* ProductAmongSources(const Statement& statement, const Products& products) {
  for (size_t i = 1; i < statement.operands.size(); ++i) {
    for (const int64_t source : RegistersOf(statement.operands[i])) {
      if (products[source] != nullptr) return products[source];
    }
  }
  return nullptr;
}

// An approximate division ends in a product. ptxas sees through moves and changes of sign.
Products FindProducts(const Function& function) {
  Products products(function.register_bits.size());
  for (bool grew = true; grew;) {
    grew = false;
    for (const Statement& statement : function.statements) {
      const Statement* product = IsUnrounded(statement, {"mul.", "div."}) ? &statement : nullptr;
      if (Mentions(statement, {"mov.", "neg.", "abs.", "selp."})) {
        product = ProductAmongSources(statement, products);
      }
      if (product == nullptr) continue;
      for (const int64_t result : RegistersOf(statement.operands[0])) {
        grew |= products[result] == nullptr;
        products[result] = product;
      }
    }
  }
  return products;
}

}  // namespace

std::vector<std::string> FindFusibleProducts(std::string_view ptx) {
  const Module module = ParseModule(ptx);
  std::vector<std::string> found;
  for (const auto& kernel : module.kernels) {
    const Function function = ParseKernel(module, kernel.first);
    const auto describe = [&](const Statement& statement) {
      return std::string(statement.opcode) + " at " + function.SourceOf(statement);
    };
    const Products products = FindProducts(function);
    for (const Statement& statement : function.statements) {
      if (!IsUnrounded(statement, {"add.", "sub."})) continue;
      if (const Statement* product = ProductAmongSources(statement, products)) {
        found.push_back(describe(*product) + " feeds " + describe(statement) + " in " +
                        Demangle(kernel.first));
      }
    }
  }
  return found;
}

}  // namespace weft::gpusim
