// Python's operators, as Jinja applies them.
#pragma once

#include <string_view>

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

// `symbol` is one of + - * / // % ** ~.
Value Calculate(std::string_view symbol, const Value& left, const Value& right, Budget& budget);

// `symbol` is one of == != < <= > >=, "in" and "not in".
bool Compare(std::string_view symbol, const Value& left, const Value& right, Budget& budget);

// What a `for` visits, as a sequence: items, keys or characters, and nothing for an undefined
// value.
Value Iterate(const Value& value, Budget& budget);

// Stable. `keys` has one key for each item.
List SortByKeys(const List& items, const List& keys, bool reverse, Budget& budget);

// `object.name` prefers a method to an item, and `object[key]` the reverse. Both give an undefined
// value if there is neither.
Value GetAttribute(const Value& object, std::string_view name);
Value GetItem(const Value& object, const Value& key, Budget& budget);

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step,
               Budget& budget);

}  // namespace weft::jinja
