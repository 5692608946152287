// What a template can call: filters, tests, methods and global functions. A method or a function
// must be known to exist; an unknown filter or test throws.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <string_view>

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

struct Arguments {
  // One value for each parameter, undefined where none was given. Throws if any is left over.
  void BindInto(std::span<const std::string_view> names, std::span<Value> values) const;

  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    BindInto(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }

  List positional;
  Dict named;
};

// The state of one rendering.
struct Context {
  int64_t time = 0;  // Seconds since 1970.
  Budget budget;
  std::list<Dict> namespaces;
};

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments,
                  Budget& budget);

bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments,
               Budget& budget);

bool HasMethod(const Value& object, std::string_view name);
Value CallMethod(const Value& object, std::string_view name, const Arguments& arguments,
                 Budget& budget);

bool HasFunction(std::string_view name);
Value CallFunction(std::string_view name, const Arguments& arguments, Context& context);

}  // namespace weft::jinja
