#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/marked_text.h"

namespace weft::jinja {

class Dict;
class Value;
struct Macro;
using List = std::vector<Value>;

// A Python value. All but a namespace are immutable, and copies share their contents.
// A string remembers which of its bytes the template wrote. Every operation that makes one string
// from others must carry those marks along; comparisons ignore them.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,  // Always valid UTF-8.
    kList,
    kTuple,
    kGenerator,  // What `select` and its kin give: true even when empty.
    kDict,
    kNamespace,
    kLoop,      // items() at the index integer().
    kFunction,  // A global one, named by text().
    kMethod,    // items() holds the object and the method's name.
    kMacro,
  };

  // So that every walk over a value, its destructor included, may recurse.
  static constexpr int kMaxDepth = 64;

  Value();
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  static Value Undefined(std::string_view name);
  static Value None();
  static Value Bool(bool value);
  static Value Integer(int64_t value);
  static Value Float(double value);
  static Value String(std::string_view text, Trust trust = Trust::kUntrusted);
  static Value String(MarkedText text);
  static Value Sequence(List items, Kind kind = Kind::kList);
  static Value Mapping(Dict dict);
  // Does not own `attributes`, since namespaces can hold each other in a circle.
  static Value Namespace(Dict& attributes);
  static Value Loop(const Value& items, int64_t index);
  static Value Function(std::string_view name);
  static Value Closure(std::shared_ptr<Macro> macro);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_absent() const { return kind_ <= Kind::kNone; }
  bool is_integer() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_integer() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  // What the `safe` filter gives: a string that escapes the HTML in strings that are added to it.
  bool is_markup() const { return is_string() && bits_ != 0; }
  bool is_sequence() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_dict() const { return kind_ == Kind::kDict; }

  // These throw if the value is of another kind.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const MarkedText& marked() const;
  const List& items() const;
  const Dict& dict() const;
  Dict& attributes() const;
  const Macro& macro() const;

  // Of a string. `part` is a view into text(), and a part of markup is markup.
  Value Part(std::string_view part) const;
  Value AsMarkup(bool markup) const;

  bool IsTrue() const;
  bool IsSameObject(const Value& other) const;

  // Throws "expected `wanted`, but ...".
  [[noreturn]] void Reject(std::string_view wanted) const;

 private:
  Value(Kind kind, int64_t bits, std::shared_ptr<void> object, int depth = 0);

  Kind kind_ = Kind::kUndefined;
  uint8_t depth_ = 0;
  int64_t bits_ = 0;
  std::shared_ptr<void> object_;
};

// Keeps the order of insertion. Keys are strings or integers.
class Dict {
 public:
  void Set(const Value& key, Value value);
  void Set(std::string_view key, Value value);
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;

  const std::vector<std::pair<Value, Value>>& entries() const { return entries_; }

 private:
  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string_view, size_t> by_string_;  // Views of the keys' shared text.
  std::map<int64_t, size_t> by_integer_;
};

}  // namespace weft::jinja
