#include "runtime/chat/jinja/format.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/operators.h"
#include "runtime/chat/jinja/printing.h"
#include "runtime/chat/jinja/strings.h"

namespace weft::jinja {
namespace {

// These take what they find from the start of `text`.

bool Take(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

std::string_view TakeUntil(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<uint16_t> TakeNumber(std::string_view& text) {
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

// An index if `name` is all digits.
Value ToKey(std::string_view name) {
  std::string_view rest = name;
  const std::optional<uint16_t> index = TakeNumber(rest);
  return index && rest.empty() ? Value::Integer(*index) : Value::String(name);
}

[[noreturn]] void RefuseSpecification(std::string_view text) {
  throw Error("the format '" + std::string(text) + "' is not supported for that value");
}

struct Specification {
  explicit Specification(std::string_view whole) {
    std::string_view text = whole;
    const auto aligns = [&](size_t at) {
      return at < text.size() && std::string_view("<^>").find(text[at]) != kNowhere;
    };
    if (!text.empty() && aligns(FirstChar(text).size)) {
      fill = text.substr(0, FirstChar(text).size);
      text.remove_prefix(fill.size());
    }
    if (aligns(0)) {
      align = text[0];
      text.remove_prefix(1);
    }
    plus = Take(text, '+');
    zeros = fill.empty() && Take(text, '0');
    if (fill.empty()) fill = zeros ? "0" : " ";
    width = TakeNumber(text).value_or(0);
    if (Take(text, '.')) precision = TakeNumber(text);
    type = text;
  }

  std::string_view fill;
  char align = '\0';
  bool plus = false;
  bool zeros = false;
  size_t width = 0;
  std::optional<int> precision;
  std::string_view type;
};

Value ApplySpecification(const Value& value, std::string_view text, Budget& budget) {
  if (text.empty()) return ToText(value, budget);
  const Specification spec(text);
  std::string sign;
  Value body;
  if (value.is_string() && !spec.plus && (spec.type.empty() || spec.type == "s")) {
    const Value stop = spec.precision ? Value::Integer(*spec.precision) : Value();
    body = GetSlice(value, {}, stop, {}, budget);
  } else if (value.is_number()) {
    std::string digits;
    if (spec.type == "f") {
      digits = absl::StrFormat("%.*f", spec.precision.value_or(6), value.number());
    } else if (spec.precision || !(spec.type.empty() || (spec.type == "d" && value.is_integer()))) {
      RefuseSpecification(text);
    } else {
      digits = value.is_integer() ? std::to_string(value.integer()) : ToText(value, budget).text();
    }
    const bool negative = digits.starts_with('-');
    sign = negative ? "-" : spec.plus ? "+" : "";
    body = Value::String(digits.substr(negative ? 1 : 0), Trust::kTrusted);
  } else {
    RefuseSpecification(text);
  }

  const size_t size = sign.size() + CountCharacters(body.text());
  const size_t padding = spec.width - std::min(spec.width, size);
  const char align = spec.align != '\0' ? spec.align : value.is_string() ? '<' : '>';
  const size_t before = align == '>' ? padding : align == '^' ? padding / 2 : 0;
  const bool sign_leads = spec.zeros && spec.align == '\0';
  MarkedText result;
  const auto pad = [&](size_t count) {
    while (count-- > 0) budget.Append(result, spec.fill, Trust::kUntrusted);
  };
  if (!sign_leads) pad(before);
  budget.Append(result, sign, Trust::kTrusted);
  if (sign_leads) pad(before);
  budget.Append(result, body.marked());
  pad(padding - before);
  return Value::String(std::move(result));
}

class Formatter {
 public:
  Formatter(const Value& pattern, const Arguments& arguments, Budget& budget)
      : pattern_(pattern), arguments_(arguments), budget_(budget) {}

  Value Run() {
    MarkedText result;
    for (std::string_view rest = pattern_.text(); !rest.empty();) {
      budget_.Append(result, pattern_.marked(), TakeUntil(rest, "{}"));
      if (rest.starts_with("{{") || rest.starts_with("}}")) {
        budget_.Append(result, pattern_.marked(), rest.substr(0, 1));
        rest.remove_prefix(2);
      } else if (!rest.empty()) {
        const bool opens = Take(rest, '{');
        const std::string_view field = TakeUntil(rest, "{}");
        if (!opens || !Take(rest, '}')) throw Error("a format has a brace out of place");
        budget_.Append(result, Field(field).marked());
      }
    }
    return Value::String(std::move(result)).AsMarkup(pattern_.is_markup());
  }

 private:
  // What stands between two braces: "0.name[key]!r:>8".
  Value Field(std::string_view field) {
    budget_.Step();
    Value value = Argument(TakeUntil(field, ".[!:"));
    while (field.starts_with('.') || field.starts_with('[')) {
      budget_.Step();
      if (Take(field, '.')) {
        value = GetAttribute(value, TakeUntil(field, ".[!:"));
      } else {
        Take(field, '[');
        value = GetItem(value, ToKey(TakeUntil(field, "]")), budget_);
        if (!Take(field, ']')) throw Error("a format lacks a ']'");
      }
    }
    if (Take(field, '!')) {
      const std::string_view conversion = TakeUntil(field, ":");
      if (conversion != "r" && conversion != "s") RefuseSpecification(conversion);
      value = conversion == "r" ? ToRepr(value, budget_) : ToText(value, budget_).AsMarkup(false);
    }
    if (!field.empty() && !Take(field, ':')) RefuseSpecification(field);
    const Value text = ApplySpecification(value, field, budget_);
    return pattern_.is_markup() ? Escape(text, budget_) : text;
  }

  Value Argument(std::string_view name) {
    const Value key = name.empty() ? Value::Integer(next_index_++) : ToKey(name);
    has_index_ = has_index_ || (key.is_integer() && !name.empty());
    if (has_index_ && next_index_ > 0) throw Error("a format mixes {} with numbered fields");
    if (key.is_integer() && key.integer() < arguments_.positional.size()) {
      return arguments_.positional[key.integer()];
    }
    if (const Value* found = arguments_.named.Find(key)) return *found;
    throw Error("format has no argument for '{" + std::string(name) + "}'");
  }

  const Value& pattern_;
  const Arguments& arguments_;
  Budget& budget_;
  int64_t next_index_ = 0;
  bool has_index_ = false;
};

}  // namespace

Value Format(const Value& pattern, const Arguments& arguments, Budget& budget) {
  return Formatter(pattern, arguments, budget).Run();
}

}  // namespace weft::jinja
