#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/operators.h"
#include "runtime/chat/jinja/printing.h"
#include "runtime/chat/jinja/strings.h"

namespace weft::jinja {
namespace {

using Kind = Value::Kind;

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  text = StripRight(StripLeft(text));
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// One use of a filter. Parameters have the names that Jinja gives them.
class Filter {
 public:
  Filter(std::string_view name, const Value& input, const Arguments& arguments, Budget& budget)
      : name_(name), input_(input), arguments_(arguments), budget_(budget) {}

  Value Apply() {
    if (input_.is_string()) budget_.Bytes(input_.text().size());
    if (name_ == "trim") return Strip(Text(), arguments_.Bind("chars")[0], true, true, budget_);
    if (name_ == "tojson") return Json();
    if (name_ == "default" || name_ == "d") return Default();
    if (name_ == "join") return Join();
    if (name_ == "map") return Map();
    if (name_ == "select" || name_ == "selectattr") return Select(/*keep=*/true);
    if (name_ == "reject" || name_ == "rejectattr") return Select(/*keep=*/false);
    if (name_ == "sort" || name_ == "dictsort") return Sort();
    if (name_ == "min" || name_ == "max") return Extreme();
    if (name_ == "unique") return Unique();
    if (name_ == "replace") return ReplaceText();
    if (name_ == "indent") return Indent();
    if (name_ == "int" || name_ == "float") return Convert();
    const std::optional<Value> result = ApplyWithoutArguments();
    if (!result) throw Error("the filter '" + std::string(name_) + "' is not supported");
    arguments_.Bind();
    return *result;
  }

 private:
  std::optional<Value> ApplyWithoutArguments() {
    if (name_ == "string") return Text();
    if (name_ == "safe") return Text().AsMarkup(true);
    if (name_ == "escape" || name_ == "e") return Escape(Text(), budget_);
    if (name_ == "forceescape") return Escape(PlainText(), budget_);
    if (name_ == "length" || name_ == "count") return Length();
    if (name_ == "list") return Value::Sequence(Items());
    if (name_ == "items") return Value::Sequence(Pairs(), Kind::kGenerator);
    if (name_ == "first" || name_ == "last") {
      return GetItem(Iterate(input_, budget_), Value::Integer(name_ == "first" ? 0 : -1), budget_);
    }
    if (name_ == "reverse") {
      const Value series = input_.is_string() ? input_ : Value::Sequence(Items(), Kind::kGenerator);
      return GetSlice(series, {}, {}, Value::Integer(-1), budget_);
    }
    if (name_ == "abs")
      return Calculate("*", input_, Value::Integer(input_.number() < 0 ? -1 : 1), budget_);
    if (name_ == "lower") return ChangeCase(Text(), Case::kLower, budget_);
    if (name_ == "upper") return ChangeCase(Text(), Case::kUpper, budget_);
    if (name_ == "capitalize") return ChangeCase(Text(), Case::kCapitalized, budget_);
    if (name_ == "title") return ChangeCase(PlainText(), Case::kJinjaTitle, budget_);
    return std::nullopt;
  }

  Value Text() { return ToText(input_, budget_); }
  Value PlainText() { return Text().AsMarkup(false); }

  List Items() {
    const Value items = Iterate(input_, budget_);
    budget_.Items(items.items().size());
    return items.items();
  }

  List Pairs() {
    if (input_.is_undefined()) return {};
    if (!input_.is_dict()) input_.Reject("a dict");
    return CallMethod(input_, "items", {}, budget_).items();
  }

  // `path` is absent, an index, or names and indices joined by dots.
  Value Follow(Value item, const Value& path) {
    if (path.is_absent()) return item;
    if (!path.is_string()) return GetItem(item, path, budget_);
    for (const Value& part : Split(path, Value::String("."), -1, budget_)) {
      const std::optional<int64_t> index = ParseNumber<int64_t>(part.text());
      item = GetItem(item, index ? Value::Integer(*index) : part, budget_);
    }
    return item;
  }

  List Keys(const List& items, const Value& path, const Value& case_sensitive) {
    List keys;
    for (const Value& item : items) {
      Value& key = keys.emplace_back(Follow(item, path));
      if (key.is_string() && !case_sensitive.IsTrue()) {
        key = ChangeCase(key, Case::kLower, budget_);
      }
    }
    return keys;
  }

  // The arguments from `first` on, for the filter or test that the one before them names.
  Arguments Rest(size_t first) const {
    const List& given = arguments_.positional;
    return {List(given.begin() + first, given.end()), arguments_.named};
  }

  Value Indentation(const Value& width) {
    return width.is_string() ? width : Calculate("*", Value::String(" "), width, budget_);
  }

  Value Length() {
    if (input_.is_string()) return Value::Integer(CountCharacters(input_.text()));
    if (input_.is_dict()) return Value::Integer(input_.dict().entries().size());
    return Value::Integer(input_.is_undefined() ? 0 : input_.items().size());
  }

  Value Default() {
    const auto [otherwise, boolean] = arguments_.Bind("default_value", "boolean");
    if (boolean.IsTrue() ? input_.IsTrue() : !input_.is_undefined()) return input_;
    const bool given = !arguments_.positional.empty() || !otherwise.is_undefined();
    return given ? otherwise : Value::String("");
  }

  // This is transformers' own tojson, which leaves HTML and non-ASCII characters alone.
  Value Json() {
    const auto [ensure_ascii, indent, separators, sort_keys] =
        arguments_.Bind("ensure_ascii", "indent", "separators", "sort_keys");
    JsonStyle style{.ensure_ascii = ensure_ascii.IsTrue(), .sort_keys = sort_keys.IsTrue()};
    if (!indent.is_absent()) {
      style.indent = Indentation(indent).text();
      style.item_separator = ",";
    }
    if (!separators.is_absent()) {
      style.item_separator = GetItem(separators, Value::Integer(0), budget_).text();
      style.key_separator = GetItem(separators, Value::Integer(1), budget_).text();
      budget_.Bytes(style.item_separator.size() + style.key_separator.size());
    }
    return ToJson(input_, style, budget_);
  }

  Value Join() {
    const auto [separator, path] = arguments_.Bind("d", "attribute");
    MarkedText text;
    bool first = true;
    for (const Value& item : Items()) {
      if (!std::exchange(first, false)) AppendText(separator, text, budget_);
      AppendText(Follow(item, path), text, budget_);
    }
    return Value::String(std::move(text));
  }

  Value Map() {
    List items = input_.IsTrue() ? Items() : List();
    if (arguments_.positional.empty()) {
      const auto [path, otherwise] = arguments_.Bind("attribute", "default");
      for (Value& item : items) {
        item = Follow(item, path);
        if (item.is_undefined() && !otherwise.is_absent()) item = otherwise;
      }
    } else {
      const Arguments rest = Rest(1);
      const std::string& filter = arguments_.positional[0].text();
      if (filter == "map") throw Error("map cannot apply map");
      for (Value& item : items) {
        budget_.Items(rest.positional.size() + rest.named.entries().size());
        item = ApplyFilter(filter, item, rest, budget_);
      }
    }
    return Value::Sequence(std::move(items), Kind::kGenerator);
  }

  Value Select(bool keep) {
    const List& given = arguments_.positional;
    const size_t test = name_.ends_with("attr") ? 1 : 0;
    if (given.size() < test) throw Error("the name of an attribute is missing");
    const Value path = test == 1 ? given[0] : Value();
    const Arguments rest = Rest(std::min(test + 1, given.size()));
    List items = input_.IsTrue() ? Items() : List();
    std::erase_if(items, [&](const Value& item) {
      const Value subject = Follow(item, path);
      return keep != (given.size() > test ? ApplyTest(given[test].text(), subject, rest, budget_)
                                          : subject.IsTrue());
    });
    return Value::Sequence(std::move(items), Kind::kGenerator);
  }

  Value Sort() {
    const auto sorted = [&](const List& items, const Value& path, const Value& case_sensitive,
                            const Value& reverse) {
      const List keys = Keys(items, path, case_sensitive);
      return Value::Sequence(SortByKeys(items, keys, reverse.IsTrue(), budget_));
    };
    if (name_ == "sort") {
      const auto [reverse, case_sensitive, path] =
          arguments_.Bind("reverse", "case_sensitive", "attribute");
      return sorted(Items(), path, case_sensitive, reverse);
    }
    const auto [case_sensitive, by, reverse] = arguments_.Bind("case_sensitive", "by", "reverse");
    const bool by_value = !by.is_absent() && by.text() == "value";
    return sorted(Pairs(), Value::Integer(by_value), case_sensitive, reverse);
  }

  Value Extreme() {
    const auto [case_sensitive, path] = arguments_.Bind("case_sensitive", "attribute");
    const List items = Items();
    if (items.empty()) return {};
    return SortByKeys(items, Keys(items, path, case_sensitive), name_ == "max", budget_)[0];
  }

  Value Unique() {
    const auto [case_sensitive, path] = arguments_.Bind("case_sensitive", "attribute");
    const List items = Items();
    const List keys = Keys(items, path, case_sensitive);
    List result;
    for (size_t i = 0; i < items.size(); ++i) {
      const auto same = [&](const Value& key) { return Compare("==", key, keys[i], budget_); };
      if (std::none_of(keys.begin(), keys.begin() + i, same)) result.push_back(items[i]);
    }
    return Value::Sequence(std::move(result), Kind::kGenerator);
  }

  Value ReplaceText() {
    const auto [from, to, count] = arguments_.Bind("old", "new", "count");
    return Replace(PlainText(), ToText(from, budget_).text(), ToText(to, budget_),
                   count.is_absent() ? -1 : count.integer(), budget_);
  }

  Value Indent() {
    const auto [width, first, blank] = arguments_.Bind("width", "first", "blank");
    const Value margin = Indentation(width.is_undefined() ? Value::Integer(4) : width);
    const Value line_end = Value::String("\n");
    const List lines = Split(Replace(input_, "\r\n", line_end, -1, budget_), line_end, -1, budget_);
    MarkedText result;
    for (const Value& line : lines) {
      const bool is_first = &line == lines.data();
      if (!is_first) budget_.Append(result, line_end.marked());
      if (is_first ? first.IsTrue() : blank.IsTrue() || line.IsTrue()) {
        budget_.Append(result, margin.marked());
      }
      budget_.Append(result, line.marked());
    }
    return Value::String(std::move(result)).AsMarkup(input_.is_markup());
  }

  Value Convert() {
    const Value otherwise = arguments_.Bind("default")[0];
    if (input_.is_undefined()) input_.Reject("a number");
    std::optional<double> number;
    if (input_.is_number()) number = input_.number();
    if (input_.is_string()) number = ParseNumber<double>(input_.text());
    if (name_ == "float") {
      return number || otherwise.is_undefined() ? Value::Float(number.value_or(0)) : otherwise;
    }
    if (input_.is_integer()) return Value::Integer(input_.integer());
    if (input_.is_string()) {
      if (const auto exact = ParseNumber<int64_t>(input_.text())) return Value::Integer(*exact);
    }
    if (number && std::abs(*number) < 0x1p63) return Value::Integer(static_cast<int64_t>(*number));
    return otherwise.is_undefined() ? Value::Integer(0) : otherwise;
  }

  std::string_view name_;
  const Value& input_;
  const Arguments& arguments_;
  Budget& budget_;
};

}  // namespace

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments,
                  Budget& budget) {
  budget.Step();
  return Filter(name, input, arguments, budget).Apply();
}

}  // namespace weft::jinja
