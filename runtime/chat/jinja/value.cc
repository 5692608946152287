#include "runtime/chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/budget.h"

namespace weft::jinja {

// Out of line, because values are copied and dropped all over the interpreter.
Value::Value() = default;
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value::Value(Kind kind, int64_t bits, std::shared_ptr<void> object, int depth)
    : kind_(kind), depth_(depth), bits_(bits), object_(std::move(object)) {
  if (depth > kMaxDepth) throw Error("a value nests over " + std::to_string(kMaxDepth) + " deep");
}

Value Value::Undefined(std::string_view name) {
  return {Kind::kUndefined, 0, std::make_shared<std::string>(Utf8Prefix(name, 64))};
}

Value Value::None() { return {Kind::kNone, 0, nullptr}; }

Value Value::Bool(bool value) { return {Kind::kBool, value, nullptr}; }

Value Value::Integer(int64_t value) { return {Kind::kInteger, value, nullptr}; }

Value Value::Float(double value) { return {Kind::kFloat, std::bit_cast<int64_t>(value), nullptr}; }

Value Value::String(std::string_view text, Trust trust) { return String(MarkedText(text, trust)); }

Value Value::String(MarkedText text) {
  return {Kind::kString, 0, std::make_shared<MarkedText>(std::move(text))};
}

Value Value::Sequence(List items, Kind kind) {
  int depth = 0;
  for (const Value& item : items) depth = std::max<int>(depth, item.depth_);
  return {kind, 0, std::make_shared<List>(std::move(items)), depth + 1};
}

Value Value::Mapping(Dict dict) {
  int depth = 0;
  for (const auto& [key, value] : dict.entries()) depth = std::max<int>(depth, value.depth_);
  return {Kind::kDict, 0, std::make_shared<Dict>(std::move(dict)), depth + 1};
}

Value Value::Namespace(Dict& attributes) {
  return {Kind::kNamespace, 0, std::shared_ptr<void>(std::shared_ptr<void>(), &attributes)};
}

Value Value::Loop(const Value& items, int64_t index) {
  return {Kind::kLoop, index, items.object_, items.depth_};
}

Value Value::Function(std::string_view name) {
  return {Kind::kFunction, 0, std::make_shared<MarkedText>(name, Trust::kTrusted)};
}

Value Value::Closure(std::shared_ptr<Macro> macro) { return {Kind::kMacro, 0, std::move(macro)}; }

int64_t Value::integer() const {
  if (!is_integer() && kind_ != Kind::kLoop) Reject("an integer");
  return bits_;
}

double Value::number() const {
  if (!is_number()) Reject("a number");
  return is_integer() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

const std::string& Value::text() const { return marked().bytes(); }

const MarkedText& Value::marked() const {
  if (!is_string() && kind_ != Kind::kFunction) Reject("a string");
  return *static_cast<const MarkedText*>(object_.get());
}

const List& Value::items() const {
  if (!is_sequence() && kind_ != Kind::kLoop && kind_ != Kind::kMethod) Reject("a list");
  return *static_cast<const List*>(object_.get());
}

const Dict& Value::dict() const {
  if (!is_dict()) Reject("a dict");
  return *static_cast<const Dict*>(object_.get());
}

Dict& Value::attributes() const {
  if (kind_ != Kind::kNamespace) Reject("a namespace");
  return *static_cast<Dict*>(object_.get());
}

const Macro& Value::macro() const {
  if (kind_ != Kind::kMacro) Reject("something to call");
  return *static_cast<const Macro*>(object_.get());
}

Value Value::Part(std::string_view part) const {
  return String(marked().Part(part)).AsMarkup(is_markup());
}

Value Value::AsMarkup(bool markup) const {
  if (!is_string()) Reject("a string");
  return {Kind::kString, markup, object_};
}

bool Value::IsTrue() const {
  if (is_absent()) return false;
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_dict()) return !dict().entries().empty();
  if (kind_ == Kind::kList || kind_ == Kind::kTuple) return !items().empty();
  return true;
}

bool Value::IsSameObject(const Value& other) const {
  return kind_ == other.kind_ && bits_ == other.bits_ && object_ == other.object_;
}

void Value::Reject(std::string_view wanted) const {
  static constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean",  "an integer",  "a float",
      "a string",           "a list", "a tuple",    "a generator", "a dict",
      "a namespace",        "a loop", "a function", "a method",    "a macro"};
  if (is_undefined() && object_) {
    throw Error("'" + *static_cast<const std::string*>(object_.get()) + "' is undefined");
  }
  throw Error("expected " + std::string(wanted) + ", not " + kNames[static_cast<int>(kind_)]);
}

void Dict::Set(const Value& key, Value value) {
  if (!key.is_string() && !key.is_integer()) key.Reject("a string or an integer as a key");
  const size_t index = key.is_string()
                           ? by_string_.try_emplace(key.text(), entries_.size()).first->second
                           : by_integer_.try_emplace(key.integer(), entries_.size()).first->second;
  if (index == entries_.size()) entries_.emplace_back(key, Value());
  entries_[index].second = std::move(value);
}

void Dict::Set(std::string_view key, Value value) { Set(Value::String(key), std::move(value)); }

const Value* Dict::Find(const Value& key) const {
  if (key.is_string()) return Find(key.text());
  if (!key.is_integer()) return nullptr;
  const auto found = by_integer_.find(key.integer());
  return found == by_integer_.end() ? nullptr : &entries_[found->second].second;
}

const Value* Dict::Find(std::string_view key) const {
  const auto found = by_string_.find(key);
  return found == by_string_.end() ? nullptr : &entries_[found->second].second;
}

}  // namespace weft::jinja
