#include "runtime/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/printing.h"
#include "runtime/chat/jinja/strings.h"

namespace weft::jinja {
namespace {

using Kind = Value::Kind;

int64_t CalculateIntegers(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (symbol == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    for (; b > 0 && !overflow; b /= 2) {
      overflow = (b % 2 == 1 && __builtin_mul_overflow(result, a, &result)) ||
                 (b > 1 && __builtin_mul_overflow(a, a, &a));
    }
  } else if (b == -1) {
    return symbol == "%" ? 0 : CalculateIntegers("-", 0, a);
  } else {
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
  }
  if (overflow) throw Error("an integer does not fit 64 bits");
  return result;
}

double CalculateFloats(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

// Of strings, or of sequences of one kind.
Value Concatenate(const Value& left, const Value& right, int64_t times, Budget& budget) {
  if (left.is_string()) {
    MarkedText text;
    for (int64_t i = 0; i < times; ++i) {
      budget.Step();
      budget.Append(text, left.marked());
      if (!right.is_undefined()) budget.Append(text, right.marked());
    }
    return Value::String(std::move(text)).AsMarkup(left.is_markup());
  }
  List items;
  for (int64_t i = 0; i < times; ++i) {
    for (const Value* part : {&left, &right}) {
      if (part->is_undefined()) continue;
      budget.Items(part->items().size() + 1);
      items.insert(items.end(), part->items().begin(), part->items().end());
    }
  }
  return Value::Sequence(std::move(items), left.kind());
}

std::partial_ordering Order(const Value& left, const Value& right, Budget& budget);

bool Equal(const Value& left, const Value& right, Budget& budget) {
  budget.Step();
  if (left.is_number() && right.is_number()) return Order(left, right, budget) == 0;
  if (left.kind() != right.kind()) return false;
  if (left.is_absent() || left.IsSameObject(right)) return true;
  if (left.is_string()) {
    return left.text().size() == right.text().size() && Order(left, right, budget) == 0;
  }
  if (left.is_sequence()) {
    return std::ranges::equal(left.items(), right.items(),
                              [&](const Value& a, const Value& b) { return Equal(a, b, budget); });
  }
  if (!left.is_dict() || left.dict().entries().size() != right.dict().entries().size())
    return false;
  return std::ranges::all_of(left.dict().entries(), [&](const auto& entry) {
    return Compare("in", entry.first, right, budget) &&
           Equal(entry.second, *right.dict().Find(entry.first), budget);
  });
}

std::partial_ordering Order(const Value& left, const Value& right, Budget& budget) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_string()) {
    budget.Bytes(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();
  }
  if (!left.is_sequence()) return left.number() <=> right.number();
  const List& a = left.items();
  const List& b = right.items();
  for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
    if (!Equal(a[i], b[i], budget)) return Order(a[i], b[i], budget);
  }
  return a.size() <=> b.size();
}

bool Contains(const Value& container, const Value& item, Budget& budget) {
  if (item.is_string()) budget.Bytes(item.text().size());
  if (container.is_dict()) return container.dict().Find(item) != nullptr;
  if (container.is_string()) {
    budget.Bytes(container.text().size());
    return FindText(container.text(), item.text()) != std::string_view::npos;
  }
  const Value members = Iterate(container, budget);
  return std::ranges::any_of(members.items(),
                             [&](const Value& member) { return Equal(member, item, budget); });
}

Value LoopAttribute(const List& items, int64_t index, std::string_view name) {
  const int64_t size = std::ssize(items);
  if (name == "index0") return Value::Integer(index);
  if (name == "index") return Value::Integer(index + 1);
  if (name == "revindex") return Value::Integer(size - index);
  if (name == "revindex0") return Value::Integer(size - index - 1);
  if (name == "length") return Value::Integer(size);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index + 1 == size);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < size) return items[index + 1];
  return Value::Undefined(name);
}

// The indices start, start + step and so on.
struct Range {
  int64_t start;
  int64_t step;
  int64_t count;
};

Range Resolve(const Value& start, const Value& stop, const Value& step, int64_t size) {
  const int64_t stride = step.is_absent() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    if (bound.is_absent()) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = place(start, stride > 0 ? lowest : highest);
  const int64_t last = place(stop, stride > 0 ? highest : lowest);
  const int64_t distance = stride > 0 ? last - first : first - last;
  return {first, stride, distance > 0 ? (distance - 1) / std::abs(stride) + 1 : 0};
}

Value SliceText(const Value& string, Range range) {
  const std::string_view text = string.text();
  size_t at = 0;
  const auto move = [&](int64_t characters) {
    for (; characters > 0; --characters) at += FirstChar(text.substr(at)).size;
    for (; characters < 0; ++characters) at -= LastChar(text.substr(0, at)).size;
  };
  MarkedText result;
  for (int64_t i = 0; i < range.count; ++i) {
    move(i == 0 ? range.start : range.step);
    result.Append(string.marked(), text.substr(at, FirstChar(text.substr(at)).size));
  }
  return Value::String(std::move(result)).AsMarkup(string.is_markup());
}

}  // namespace

Value Calculate(std::string_view symbol, const Value& left, const Value& right, Budget& budget) {
  if (symbol == "~") {
    return Concatenate(ToText(left, budget), ToText(right, budget), 1, budget).AsMarkup(false);
  }
  const auto is_series = [](const Value& value) {
    return value.is_string() || value.is_sequence();
  };
  if (symbol == "+" && is_series(left)) {
    if (right.kind() != left.kind()) right.Reject(left.is_string() ? "a string" : "a list");
    if (!left.is_markup() && !right.is_markup()) return Concatenate(left, right, 1, budget);
    return Concatenate(Escape(left, budget), Escape(right, budget), 1, budget);
  }
  if (symbol == "*" && is_series(left)) return Concatenate(left, {}, right.integer(), budget);
  if (symbol == "*" && is_series(right)) return Concatenate(right, {}, left.integer(), budget);

  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (symbol[0] == '/' || symbol == "%")) throw Error("division by zero");
  if (left.is_integer() && right.is_integer() && symbol != "/" && (symbol != "**" || b >= 0)) {
    return Value::Integer(CalculateIntegers(symbol, left.integer(), right.integer()));
  }
  return Value::Float(CalculateFloats(symbol, a, b));
}

bool Compare(std::string_view symbol, const Value& left, const Value& right, Budget& budget) {
  if (symbol == "==" || symbol == "!=") return Equal(left, right, budget) == (symbol == "==");
  if (symbol.ends_with("in")) return Contains(right, left, budget) == (symbol == "in");
  const std::partial_ordering order = Order(left, right, budget);
  return (order == 0 && symbol.ends_with('=')) || (symbol[0] == '<' ? order < 0 : order > 0);
}

Value Iterate(const Value& value, Budget& budget) {
  if (value.is_sequence()) return value;
  List items;
  if (value.is_string()) {
    for (std::string_view rest = value.text(); !rest.empty();) {
      budget.Items(1);
      items.push_back(Value::String(value.marked().Part(rest.substr(0, FirstChar(rest).size))));
      rest.remove_prefix(items.back().text().size());
    }
  } else if (value.is_dict()) {
    budget.Items(value.dict().entries().size());
    for (const auto& entry : value.dict().entries()) items.push_back(entry.first);
  } else if (!value.is_undefined()) {
    value.Reject("something to iterate over");
  }
  return Value::Sequence(std::move(items));
}

List SortByKeys(const List& items, const List& keys, bool reverse, Budget& budget) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    budget.Step();
    const std::partial_ordering result = Order(keys[a], keys[b], budget);
    if (result == std::partial_ordering::unordered) throw Error("NaN cannot be sorted");
    return reverse ? result > 0 : result < 0;
  });
  List sorted;
  for (const size_t index : order) sorted.push_back(items[index]);
  return sorted;
}

Value GetAttribute(const Value& object, std::string_view name) {
  if (object.is_undefined()) object.Reject("an object");
  if (object.kind() == Kind::kLoop) return LoopAttribute(object.items(), object.integer(), name);
  if (HasMethod(object, name)) return Value::Sequence({object, Value::String(name)}, Kind::kMethod);
  const Value* found = nullptr;
  if (object.is_dict()) found = object.dict().Find(name);
  if (object.kind() == Kind::kNamespace) found = object.attributes().Find(name);
  return found != nullptr ? *found : Value::Undefined(name);
}

Value GetItem(const Value& object, const Value& key, Budget& budget) {
  if (object.is_undefined()) object.Reject("an object");
  if (key.is_string()) budget.Bytes(key.text().size());
  if (const Value* found = object.is_dict() ? object.dict().Find(key) : nullptr) return *found;
  if (key.is_string()) return GetAttribute(object, key.text());
  if (!key.is_integer()) return {};
  if (object.is_string() || object.is_sequence()) {
    if (object.is_string()) budget.Bytes(object.text().size());
    const int64_t size =
        object.is_string() ? CountCharacters(object.text()) : object.items().size();
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return object.is_string() ? SliceText(object, {index, 1, 1}) : object.items()[index];
    }
  }
  return Value::Undefined("item " + std::to_string(key.integer()));
}

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  if (object.is_string()) {
    budget.Bytes(object.text().size(), 2);
    return SliceText(object, Resolve(start, stop, step, CountCharacters(object.text())));
  }
  if (!object.is_sequence()) object.Reject("a list or a string");
  const Range range = Resolve(start, stop, step, std::ssize(object.items()));
  budget.Items(range.count);
  List items;
  for (int64_t i = 0; i < range.count; ++i) {
    items.push_back(object.items()[range.start + i * range.step]);
  }
  return Value::Sequence(std::move(items), object.kind());
}

}  // namespace weft::jinja
