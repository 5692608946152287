#include "runtime/chat/template_variables.h"

#include <cstdint>
#include <string>
#include <utility>

namespace weft {
namespace {

using jinja::Value;

// A document nests no deeper than a Value may.
Value ToValue(const JsonField& field) {
  if (field.is_text()) return Value::String(field.Required<std::string>());
  if (field.is_flag()) return Value::Bool(field.Required<bool>());
  if (field.is_number()) {
    const auto number = field.Required<double>();
    const bool is_int64 =
        field.is_integer() && (number < 0 || std::in_range<int64_t>(field.Required<uint64_t>()));
    return is_int64 ? Value::Integer(field.Required<int64_t>()) : Value::Float(number);
  }
  if (field.is_object()) return Value::Mapping(ReadTemplateVariables(field));
  if (!field.is_list()) return Value::None();
  jinja::List items;
  items.reserve(field.size());
  for (size_t index = 0; index < field.size(); ++index) items.push_back(ToValue(field.item(index)));
  return Value::Sequence(std::move(items));
}

}  // namespace

jinja::Dict ReadTemplateVariables(const JsonField& object) {
  jinja::Dict variables;
  for (const JsonField& member : object.members()) variables.Set(member.name(), ToValue(member));
  return variables;
}

}  // namespace weft
