#include "runtime/chat/template_variables.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

using jinja::Value;

// A value of three bytes in a request takes over a hundred in memory.
constexpr size_t kMaxValues = 1'000'000;

Value ToNumber(const JsonField& field) {
  const auto number = field.Required<double>();
  const bool is_int64 =
      field.is_integer() && (number < 0 || std::in_range<int64_t>(field.Required<uint64_t>()));
  return is_int64 ? Value::Integer(field.Required<int64_t>()) : Value::Float(number);
}

// A document nests no deeper than a Value may.
class Reader {
 public:
  Reader(const JsonField& root, size_t& values) : root_(root), values_(values) {}

  jinja::Dict ToDict(const JsonField& object) {
    jinja::Dict dict;
    for (const JsonField& member : object.members()) {
      if (!HasRoom()) break;
      dict.Set(member.name(), ToValue(member));
    }
    return dict;
  }

 private:
  bool HasRoom() {
    if (++values_ <= kMaxValues) return true;
    root_.Refuse(absl::StrCat("holds more than ", kMaxValues, " values"));
    return false;
  }

  Value ToValue(const JsonField& field) {
    if (field.is_text()) return Value::String(field.Required<std::string>());
    if (field.is_flag()) return Value::Bool(field.Required<bool>());
    if (field.is_number()) return ToNumber(field);
    if (field.is_object()) return Value::Mapping(ToDict(field));
    if (!field.is_list()) return Value::None();
    jinja::List items;
    while (items.size() < field.size() && HasRoom()) {
      items.push_back(ToValue(field.item(items.size())));
    }
    return Value::Sequence(std::move(items));
  }

  const JsonField& root_;
  size_t& values_;
};

}  // namespace

jinja::Dict ReadTemplateVariables(const JsonField& object) {
  size_t values = 0;
  return ReadTemplateVariables(object, values);
}

jinja::Dict ReadTemplateVariables(const JsonField& object, size_t& values) {
  return Reader(object, values).ToDict(object);
}

}  // namespace weft
