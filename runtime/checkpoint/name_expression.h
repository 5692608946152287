#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// A regular expression as in Python, for the names of modules. Thread-safe.
class NameExpression {
 public:
  // Nothing if it is not valid.
  static std::optional<NameExpression> Compile(const std::string& expression);

  // Whether it matches the start of `name`. Nothing if that takes too many steps to tell.
  std::optional<bool> Matches(std::string_view name) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace weft
