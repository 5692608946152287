#include "runtime/chat/jinja/builtins.h"

#include <algorithm>
#include <ctime>
#include <string>
#include <utility>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/format.h"
#include "runtime/chat/jinja/operators.h"
#include "runtime/chat/jinja/printing.h"
#include "runtime/chat/jinja/strings.h"

namespace weft::jinja {
namespace {

using Kind = Value::Kind;

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

int64_t CountOrAll(const Value& count) { return count.is_absent() ? -1 : count.integer(); }

Value HasAffix(std::string_view text, const Value& affixes, bool at_start, Budget& budget) {
  const List choices = affixes.kind() == Kind::kTuple ? affixes.items() : List{affixes};
  budget.Items(choices.size());
  return Value::Bool(std::ranges::any_of(choices, [&](const Value& affix) {
    budget.Bytes(affix.text().size());
    return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
  }));
}

Value Join(const Value& separator, const Value& items, Budget& budget) {
  const bool markup = separator.is_markup();
  const Value parts =
      markup ? ApplyFilter("map", items, {{Value::String("escape")}}, budget) : items;
  return ApplyFilter("join", parts, {{separator}}, budget).AsMarkup(markup);
}

Value CallStringMethod(const Value& object, std::string_view name, const Arguments& arguments,
                       Budget& budget) {
  const std::string_view text = object.text();
  if (name.ends_with("with")) {
    return HasAffix(text, arguments.Bind("prefix")[0], name == "startswith", budget);
  }
  budget.Bytes(text.size());
  if (name.ends_with("strip")) {
    return Strip(object, arguments.Bind("chars")[0], name != "rstrip", name != "lstrip", budget);
  }
  if (name.ends_with("split")) {
    const auto [separator, count] = arguments.Bind("sep", "maxsplit");
    const auto split = name == "split" ? Split : SplitFromRight;
    return Value::Sequence(split(object, separator, CountOrAll(count), budget));
  }
  if (name == "replace") {
    const auto [from, to, count] = arguments.Bind("old", "new", "count");
    return Replace(object, from.text(), to, CountOrAll(count), budget);
  }
  if (name == "format") return Format(object, arguments, budget);
  if (name == "join") return Join(object, arguments.Bind("iterable")[0], budget);
  if (name == "count") {
    return Value::Integer(
        Split(object, ToText(arguments.Bind("sub")[0], budget), -1, budget).size() - 1);
  }
  if (name == "find") {
    const size_t at = FindText(text, arguments.Bind("sub")[0].text());
    return Value::Integer(at == std::string_view::npos ? -1 : CountCharacters(text.substr(0, at)));
  }
  if (name != "title") return ApplyFilter(name, object, arguments, budget);
  arguments.Bind();
  return ChangeCase(object, Case::kTitle, budget);
}

Value CallDictMethod(const Dict& dict, std::string_view name, const Arguments& arguments,
                     Budget& budget) {
  if (name == "get") {
    const auto [key, otherwise] = arguments.Bind("key", "default");
    if (const Value* found = dict.Find(key)) return *found;
    return arguments.positional.size() > 1 ? otherwise : Value::None();
  }
  arguments.Bind();
  budget.Items(2 * dict.entries().size());
  List items;
  for (const auto& [key, value] : dict.entries()) {
    items.push_back(name == "keys"     ? key
                    : name == "values" ? value
                                       : Value::Sequence({key, value}, Kind::kTuple));
  }
  return Value::Sequence(std::move(items));
}

Value MakeRange(const Arguments& arguments, Budget& budget) {
  constexpr size_t kMaxLength = 100'000;  // That of Jinja's sandbox.
  const auto [first, second, third] = arguments.Bind("start", "stop", "step");
  const int64_t stop = (second.is_undefined() ? first : second).integer();
  const int64_t step = third.is_undefined() ? 1 : third.integer();
  if (step == 0) throw Error("a range's step cannot be zero");
  List items;
  for (int64_t i = second.is_undefined() ? 0 : first.integer(); step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxLength) throw Error("a range is over 100000 long");
    budget.Items(1);
    items.push_back(Value::Integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::Sequence(std::move(items));
}

Value FormatTime(const Value& format, int64_t seconds, Budget& budget) {
  constexpr int64_t kYear1 = -62'135'596'800;
  constexpr int64_t kYear10000 = 253'402'300'800;
  if (seconds < kYear1 || seconds >= kYear10000) {
    throw Error("template_time " + std::to_string(seconds) + " is not in the years 1 to 9999");
  }
  const std::time_t time = seconds;
  std::tm parts{};
  gmtime_r(&time, &parts);
  std::array<char, 1024> buffer;
  budget.Bytes(buffer.size());
  // The space tells an empty result from one that does not fit.
  const size_t size =
      std::strftime(buffer.data(), buffer.size(), (" " + format.text()).c_str(), &parts);
  const std::string_view text(buffer.data(), size);
  if (size == 0 || FindInvalidUtf8(text)) throw Error("strftime_now cannot use that format");
  return Value::String(text.substr(1), format.marked().TrustOf(format.text()));
}

Dict MakeDict(const Arguments& arguments, Budget& budget) {
  if (arguments.positional.size() > 1) throw Error("too many arguments");
  const Dict empty;
  const Dict& base = arguments.positional.empty() ? empty : arguments.positional[0].dict();
  Dict dict;
  for (const Dict* source : {&base, &arguments.named}) {
    for (const auto& [key, value] : source->entries()) {
      budget.Items(2);
      if (key.is_string()) budget.Bytes(key.text().size());
      dict.Set(key, value);
    }
  }
  return dict;
}

}  // namespace

void Arguments::BindInto(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) throw Error("too many arguments");
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named.entries()) {
    const size_t index = std::ranges::find(names, name.text()) - names.begin();
    if (index < positional.size() || index == names.size()) {
      throw Error("unexpected argument '" + name.text() + "'");
    }
    values[index] = value;
  }
}

bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments,
               Budget& budget) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kComparisons = {
      {{"eq", "=="},
       {"equalto", "=="},
       {"ne", "!="},
       {"lt", "<"},
       {"lessthan", "<"},
       {"le", "<="},
       {"gt", ">"},
       {"greaterthan", ">"},
       {"ge", ">="},
       {"in", "in"}}};
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) {
      return Compare(symbol, input, arguments.Bind("other")[0], budget);
    }
  }
  const auto divides = [&](const Value& divisor) {
    return !Calculate("%", input, divisor, budget).IsTrue();
  };
  if (name == "sameas") return input.IsSameObject(arguments.Bind("other")[0]);
  if (name == "divisibleby") return divides(arguments.Bind("num")[0]);

  arguments.Bind();
  const Kind kind = input.kind();
  const bool is_iterable =
      input.is_undefined() || input.is_string() || input.is_sequence() || input.is_dict();
  if (name == "defined") return !input.is_undefined();
  if (name == "undefined") return input.is_undefined();
  if (name == "none") return kind == Kind::kNone;
  if (name == "boolean") return kind == Kind::kBool;
  if (name == "true") return kind == Kind::kBool && input.IsTrue();
  if (name == "false") return kind == Kind::kBool && !input.IsTrue();
  if (name == "integer") return kind == Kind::kInteger;
  if (name == "float") return kind == Kind::kFloat;
  if (name == "number") return input.is_number();
  if (name == "string") return input.is_string();
  if (name == "escaped") return input.is_markup();
  if (name == "mapping") return input.is_dict();
  if (name == "iterable") return is_iterable;
  if (name == "sequence") return is_iterable && kind != Kind::kGenerator;
  if (name == "even" || name == "odd") return divides(Value::Integer(2)) == (name == "even");
  throw Error("the test '" + std::string(name) + "' is not supported");
}

bool HasMethod(const Value& object, std::string_view name) {
  if (object.is_dict()) return IsOneOf(name, {"get", "items", "keys", "values"});
  return object.is_string() &&
         IsOneOf(name,
                 {"capitalize", "count", "endswith", "find", "format", "join", "lower", "lstrip",
                  "replace", "rsplit", "rstrip", "split", "startswith", "strip", "title", "upper"});
}

Value CallMethod(const Value& object, std::string_view name, const Arguments& arguments,
                 Budget& budget) {
  return object.is_dict() ? CallDictMethod(object.dict(), name, arguments, budget)
                          : CallStringMethod(object, name, arguments, budget);
}

bool HasFunction(std::string_view name) {
  return IsOneOf(name, {"dict", "namespace", "raise_exception", "range", "strftime_now"});
}

Value CallFunction(std::string_view name, const Arguments& arguments, Context& context) {
  Budget& budget = context.budget;
  if (name == "range") return MakeRange(arguments, budget);
  if (name == "dict") return Value::Mapping(MakeDict(arguments, budget));
  if (name == "namespace") {
    budget.Items(2);
    return Value::Namespace(context.namespaces.emplace_back(MakeDict(arguments, budget)));
  }
  if (name == "strftime_now") {
    return FormatTime(arguments.Bind("format")[0], context.time, budget);
  }
  throw Error(ToText(arguments.Bind("message")[0], budget).text());
}

}  // namespace weft::jinja
