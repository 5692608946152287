#include "server/cli/command.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/utf8.h"

namespace weft {

absl::StatusOr<int> ParseInteger(const std::string& text, int min, int max) {
  int value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= min && value <= max) return value;
  return absl::InvalidArgumentError(absl::StrCat("a whole number from ", min, " to ", max));
}

absl::StatusOr<double> ParseNumber(const std::string& text, double min, double max) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && value >= min && value <= max) return value;
  return absl::InvalidArgumentError(absl::StrCat("a number from ", min, " to ", max));
}

absl::StatusOr<uint64_t> ParseSeed(const std::string& text) {
  uint64_t value = 0;
  if (absl::SimpleAtoi(text, &value)) return value;
  return absl::InvalidArgumentError("a whole number from 0 to 2^64 - 1");
}

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  bool value = false;
  if (absl::SimpleAtob(text, &value)) return value;
  return absl::InvalidArgumentError("true or false");
}

absl::StatusOr<std::string> ParseText(const std::string& text) {
  if (FindInvalidUtf8(text)) return absl::InvalidArgumentError("valid UTF-8");
  return text;
}

absl::StatusOr<std::string> ParsePath(const std::string& text) {
  if (text.empty()) return absl::InvalidArgumentError("the path of a file");
  return text;
}

}  // namespace weft
