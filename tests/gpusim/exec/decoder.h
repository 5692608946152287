// Turns one PTX statement into an Instruction. A family of instructions takes the modifiers and
// operands that it knows; anything left over is a fault.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

struct Function;
struct Operand;
struct Statement;

struct Type {
  enum Kind : uint8_t { kPredicate, kUnsigned, kSigned, kFloat, kF16, kBF16 };

  Kind kind = kUnsigned;  // Untyped bits count as unsigned.
  uint8_t bits = 0;       // 32 for a pair of halves.

  bool is_integer() const { return kind == kUnsigned || kind == kSigned; }
  bool is_half() const { return kind == kF16 || kind == kBF16; }
  Half half() const { return kind == kF16 ? Half::kF16 : Half::kBF16; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kF32 = {Type::kFloat, 32};

// Gives names to the operands that are not registers.
class Names {
 public:
  virtual ~Names() = default;
  virtual Slot Constant(uint64_t value, int bits) = 0;
  virtual Slot Symbol(const Operand& symbol, int bits) = 0;
  virtual Slot Scratch() = 0;
};

class Decoder {
 public:
  Decoder(const Function& function, const Statement& statement, Names& names);

  std::string_view mnemonic() const { return mnemonic_; }
  Instruction& instruction() { return instruction_; }

  bool Take(std::string_view modifier);
  // The position in `choices` of the one that was there, or -1.
  int TakeOneOf(std::initializer_list<std::string_view> choices);
  void Require(std::string_view modifier);
  int RequireOneOf(std::initializer_list<std::string_view> choices);
  // Of the first type among the modifiers that are left. PeekType gives 0 bits if there is none.
  Type PeekType() const;
  Type TakeType();

  // These look at the next operand.
  int OperandsLeft() const;
  int ListSize() const;      // 0 if it is no list.
  int RegisterBits() const;  // Of a list's first element; 0 if it is no register.

  // These take the next operand. A list adds `count` operands to the instruction.
  void Write(int bits, int count = 1);
  void Read(int bits, int count = 1);
  void HoldFragments(int count);
  // Returns the offset. The address of a tensor's map is followed by its `coordinates`.
  int64_t ReadAddress(Space space, int coordinates = 0);
  int64_t TakeImmediate();
  int TakeLabel();
  void Skip();

  void ReadConstant(uint32_t value);
  void WriteScratch();

  void Finish() const;
  [[noreturn]] void Unsupported(const char* why) const;

 private:
  const Operand& Next();
  void Add(const Operand& operand, int bits, int count, bool writes);
  void Append(Slot name, bool writes);
  Slot NameOf(const Operand& operand, int bits);

  const Function& function_;
  const Statement& statement_;
  Names& names_;
  std::string_view mnemonic_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
  Instruction instruction_;
};

// The families, in ops/. Each returns false if the statement is not one of its own.
bool DecodeAtomic(Decoder& decoder);
bool DecodeBits(Decoder& decoder);
bool DecodeBulkCopy(Decoder& decoder);
bool DecodeControl(Decoder& decoder);
bool DecodeConvert(Decoder& decoder);
bool DecodeFloat(Decoder& decoder);
bool DecodeHalf(Decoder& decoder);
bool DecodeInteger(Decoder& decoder);
bool DecodeLoadStore(Decoder& decoder);
bool DecodeMatrix(Decoder& decoder);
bool DecodeMbarrier(Decoder& decoder);
bool DecodeMove(Decoder& decoder);
bool DecodeWarp(Decoder& decoder);
bool DecodeWarpgroup(Decoder& decoder);

}  // namespace weft::gpusim
