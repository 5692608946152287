// Typed reading of the JSON in a model's folder, none of which can be trusted.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"
#include "runtime/base/field_error.h"

namespace weft {

// A JSON object. A key that is absent or null gives nothing. So does one of the wrong type or out
// of range, and the first such problem in a file sticks: read on, and check status() at the end.
class Settings {
 public:
  static absl::StatusOr<Settings> Parse(std::string_view text, const std::string& source);
  static absl::StatusOr<Settings> Read(const std::filesystem::path& path);
  // Empty if there is no such file.
  static absl::StatusOr<Settings> ReadIfPresent(const std::filesystem::path& path);

  bool empty() const;
  std::vector<std::string> keys() const;
  bool Has(const std::string& key) const;
  bool IsNull(const std::string& key) const;
  bool IsText(const std::string& key) const;

  std::optional<bool> Flag(const std::string& key) const;
  std::optional<int> Integer(const std::string& key, int least, int most) const;
  std::optional<double> Number(const std::string& key, double least, double most) const;
  std::optional<std::string> Text(const std::string& key) const;
  Settings Object(const std::string& key) const;
  // A single value counts as a list of one.
  std::vector<int64_t> Integers(const std::string& key) const;
  std::vector<std::string> Texts(const std::string& key) const;

  // From 1 to `most`, and required. Gives 1 after a problem, so that arithmetic stays safe.
  int Size(const std::string& key, int most) const;

  // Records "FILE: KEY is VALUE, but OBJECTION".
  void Refuse(const std::string& key, const std::string& objection) const;

  const absl::Status& status() const;

 private:
  struct File;

  Settings(std::shared_ptr<File> file, const nlohmann::json* object, std::string prefix);
  static absl::StatusOr<Settings> Adopt(absl::StatusOr<nlohmann::json> json, std::string source);

  const nlohmann::json* Find(const std::string& key) const;
  std::vector<const nlohmann::json*> Elements(const std::string& key) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* object_;  // Inside file_, or null for an absent object.
  std::string prefix_;            // The keys that lead here, each with a dot.
};

}  // namespace weft
