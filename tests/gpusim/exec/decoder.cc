#include "tests/gpusim/exec/decoder.h"

#include <algorithm>
#include <string>
#include <utility>

#include "tests/gpusim/failure.h"
#include "tests/gpusim/ptx/parser.h"

namespace weft::gpusim {
namespace {

using Kind = Operand::Kind;

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"pred", {Type::kPredicate, 1}}, {"b8", {Type::kUnsigned, 8}},   {"b16", {Type::kUnsigned, 16}},
    {"b32", {Type::kUnsigned, 32}},  {"b64", {Type::kUnsigned, 64}}, {"u8", {Type::kUnsigned, 8}},
    {"u16", {Type::kUnsigned, 16}},  {"u32", {Type::kUnsigned, 32}}, {"u64", {Type::kUnsigned, 64}},
    {"s8", {Type::kSigned, 8}},      {"s16", {Type::kSigned, 16}},   {"s32", {Type::kSigned, 32}},
    {"s64", {Type::kSigned, 64}},    {"f32", {Type::kFloat, 32}},    {"f64", {Type::kFloat, 64}},
    {"f16", {Type::kF16, 16}},       {"f16x2", {Type::kF16, 32}},    {"bf16", {Type::kBF16, 16}},
    {"bf16x2", {Type::kBF16, 32}},
};

std::pair<std::string_view, Type> FirstType(const std::vector<std::string_view>& modifiers) {
  for (const std::string_view modifier : modifiers) {
    for (const auto& type : kTypes) {
      if (type.first == modifier) return type;
    }
  }
  return {};
}

}  // namespace

Decoder::Decoder(const Function& function, const Statement& statement, Names& names)
    : function_(function), statement_(statement), names_(names) {
  std::string_view rest = statement.opcode;
  for (size_t dot; (dot = rest.rfind('.')) != std::string_view::npos; rest = rest.substr(0, dot)) {
    modifiers_.insert(modifiers_.begin(), rest.substr(dot + 1));
  }
  mnemonic_ = rest;
  if (statement.guard) instruction_.guard = NameOf(*statement.guard, 1);
  instruction_.guard_negated = statement.guard_negated;
}

bool Decoder::Take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::TakeOneOf(std::initializer_list<std::string_view> choices) {
  for (int i = 0; i < choices.size(); ++i) {
    if (Take(choices.begin()[i])) return i;
  }
  return -1;
}

void Decoder::Require(std::string_view modifier) { RequireOneOf({modifier}); }

int Decoder::RequireOneOf(std::initializer_list<std::string_view> choices) {
  const int choice = TakeOneOf(choices);
  if (choice < 0) Unsupported("unknown form of");
  return choice;
}

Type Decoder::PeekType() const { return FirstType(modifiers_).second; }

Type Decoder::TakeType() {
  const auto [name, type] = FirstType(modifiers_);
  if (!Take(name)) Unsupported("unknown type in");
  return type;
}

int Decoder::OperandsLeft() const { return statement_.operands.size() - next_; }

int Decoder::ListSize() const {
  if (OperandsLeft() == 0 || statement_.operands[next_].kind != Kind::kList) return 0;
  return statement_.operands[next_].elements.size();
}

int Decoder::RegisterBits() const {
  if (OperandsLeft() == 0) return 0;
  const Operand& next = statement_.operands[next_];
  const Operand& first = ListSize() > 0 ? next.elements[0] : next;
  return first.kind == Kind::kRegister ? function_.register_bits[first.value] : 0;
}

const Operand& Decoder::Next() {
  if (OperandsLeft() == 0) Unsupported("too few operands for");
  return statement_.operands[next_++];
}

Slot Decoder::NameOf(const Operand& operand, int bits) {
  switch (operand.kind) {
    case Kind::kRegister:
      if (bits == 64 && function_.register_bits[operand.value] != 64) break;
      return operand.value;
    case Kind::kBits:
      return names_.Constant(operand.value, bits);
    case Kind::kDouble: {
      const auto narrowed = static_cast<float>(std::bit_cast<double>(operand.value));
      return names_.Constant(bits == 64 ? operand.value : std::bit_cast<uint32_t>(narrowed), bits);
    }
    case Kind::kSymbol: {
      const Slot name = operand.name == "_" ? names_.Scratch() : names_.Symbol(operand, bits);
      if (name != kNoSlot) return name;
      Unsupported(("unknown name " + std::string(operand.name) + " in").c_str());
    }
    default:
      break;
  }
  Unsupported("unknown kind of operand in");
}

void Decoder::Append(Slot name, bool writes) {
  if (instruction_.operand_count == std::size(instruction_.operands)) {
    Unsupported("too many operands for");
  }
  instruction_.written |= writes << instruction_.operand_count;
  instruction_.operands[instruction_.operand_count++] = name;
}

void Decoder::Add(const Operand& operand, int bits, int count, bool writes) {
  const bool is_list = operand.kind == Kind::kList;
  if ((is_list ? operand.elements.size() : 1) != count) Unsupported("unknown list in");
  for (int i = 0; i < count; ++i) {
    const Operand& element = is_list ? operand.elements[i] : operand;
    // Only a load writes a narrow value to a wide register, and it then asks for 64 bits.
    if (writes && element.kind == Kind::kRegister && bits < 64 &&
        function_.register_bits[element.value] == 64) {
      Unsupported("too wide a register in");
    }
    Append(NameOf(element, bits), writes);
  }
}

void Decoder::Write(int bits, int count) { Add(Next(), bits, count, true); }
void Decoder::Read(int bits, int count) { Add(Next(), bits, count, false); }
void Decoder::ReadConstant(uint32_t value) { Append(names_.Constant(value, 32), false); }
void Decoder::WriteScratch() { Append(names_.Scratch(), true); }
void Decoder::Skip() { Next(); }

void Decoder::HoldFragments(int count) {
  if (count == 0 || ListSize() != count) Unsupported("unknown list in");
  for (const Operand& element : Next().elements) {
    if (element.kind != Kind::kRegister) Unsupported("no register in");
    instruction_.fragments.push_back(element.value);
  }
}

int64_t Decoder::ReadAddress(Space space, int coordinates) {
  const Operand& address = Next();
  if (address.kind != Kind::kAddress || address.elements.size() != (coordinates > 0 ? 2 : 1)) {
    Unsupported("no address in");
  }
  Add(address.elements[0], space == Space::kGeneric || space == Space::kGlobal ? 64 : 32, 1, false);
  if (coordinates > 0) Add(address.elements[1], 32, coordinates, false);
  return address.value;
}

int64_t Decoder::TakeImmediate() {
  const Operand& operand = Next();
  if (operand.kind != Kind::kBits) Unsupported("no immediate in");
  return operand.value;
}

int Decoder::TakeLabel() {
  const Operand& label = Next();
  if (label.kind != Kind::kLabel) Unsupported("unknown label in");
  return label.value;
}

void Decoder::Finish() const {
  if (!modifiers_.empty()) {
    Unsupported(("unknown modifier ." + std::string(modifiers_[0]) + " in").c_str());
  }
  if (OperandsLeft() > 0) Unsupported("too many operands for");
}

void Decoder::Unsupported(const char* why) const {
  Fail(FaultKind::kUnsupported, "%s %s at %s", why, std::string(statement_.opcode).c_str(),
       function_.SourceOf(statement_).c_str());
}

}  // namespace weft::gpusim
