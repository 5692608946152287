#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "runtime/base/json.h"
#include "runtime/text/tokenizer.h"
#include "tests/support/samples.h"

namespace weft {

inline std::filesystem::path TextFixture(const std::string& name) {
  return "tests/fixtures/text/" + name;
}

inline std::unique_ptr<Tokenizer> FixtureTokenizer(const std::string& name) {
  return Tokenizer::Load(TextFixture("forms/" + name)).value();
}

inline std::string NameOfForm(const testing::TestParamInfo<std::string>& test) {
  std::string name = test.param;
  std::erase(name, '-');
  return name;
}

// Finds a file that make_expected.py has recorded. Gives nothing for a sample if there are none.
inline std::optional<std::filesystem::path> Locate(std::string_view recorded) {
  constexpr std::string_view kSample = "samples/";
  if (!recorded.starts_with(kSample)) return recorded;
  if (!Samples()) return std::nullopt;
  return *Samples() / recorded.substr(kSample.size());
}

inline std::string TextOf(const JsonField& field) { return field.Required<std::string>(); }

// The same as `digest` in make_expected.py.
inline std::string Digest(std::string_view text) {
  uint32_t value = 0x811C9DC5;
  for (const uint8_t byte : text) value = (value ^ byte) * 0x01000193;
  std::string digits(8, '0');
  std::snprintf(digits.data(), digits.size() + 1, "%08x", value);
  return digits;
}

inline std::string Repeat(const std::string& text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

inline testing::AssertionResult IsRefusal(const absl::Status& status, const std::string& words) {
  if (absl::IsInvalidArgument(status) && status.ToString().find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status << " is no refusal that says: " << words;
}

}  // namespace weft
