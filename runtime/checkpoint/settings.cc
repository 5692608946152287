#include "runtime/checkpoint/settings.h"

#include <cmath>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/files.h"

namespace weft {
namespace {

using Json = nlohmann::json;

// Python writes some whole numbers as 4096.0. A double holds each of those below 2^53 exactly.
std::optional<int64_t> WholeNumber(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) >= 0x1p53 || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::string Describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_string()) return Quoted(value->get_ref<const std::string&>());
  if (value->is_boolean()) return value->get<bool>() ? "true" : "false";
  if (const std::optional<int64_t> whole = WholeNumber(*value)) return absl::StrCat(*whole);
  if (value->is_number()) return absl::StrCat(value->get<double>());
  if (value->is_object()) return "an object";
  if (value->size() == 1 && value->front().is_string()) return Describe(&value->front());
  return "a list";
}

}  // namespace

struct Settings::File {
  Json root;
  std::string source;
  absl::Status status;
};

Settings::Settings(std::shared_ptr<File> file, const Json* object, std::string prefix)
    : file_(std::move(file)), object_(object), prefix_(std::move(prefix)) {}

absl::StatusOr<Settings> Settings::Adopt(absl::StatusOr<Json> json, std::string source) {
  if (!json.ok()) return json.status();
  const auto file = std::make_shared<File>();
  file->root = *std::move(json);
  file->source = std::move(source);
  return Settings(file, &file->root, "");
}

absl::StatusOr<Settings> Settings::Parse(std::string_view text, const std::string& source) {
  return Adopt(ParseJsonObject(text, source), source);
}

absl::StatusOr<Settings> Settings::Read(const std::filesystem::path& path) {
  return Adopt(ReadJsonObject(path), path.string());
}

absl::StatusOr<Settings> Settings::ReadIfPresent(const std::filesystem::path& path) {
  return Adopt(ReadOptionalJsonObject(path), path.string());
}

bool Settings::empty() const { return object_ == nullptr || object_->empty(); }

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) keys.push_back(key);
  return keys;
}

const Json* Settings::Find(const std::string& key) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Settings::Has(const std::string& key) const { return Find(key) != nullptr; }

bool Settings::IsNull(const std::string& key) const {
  return object_ != nullptr && object_->contains(key) && !Has(key);
}

bool Settings::IsText(const std::string& key) const { return Has(key) && Find(key)->is_string(); }

std::optional<bool> Settings::Flag(const std::string& key) const {
  const Json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_boolean()) return value->get<bool>();
  Refuse(key, "it must be true or false");
  return std::nullopt;
}

std::optional<int> Settings::Integer(const std::string& key, int least, int most) const {
  const Json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<int64_t> whole = WholeNumber(*value);
  if (whole && *whole >= least && *whole <= most) return static_cast<int>(*whole);
  Refuse(key, absl::StrCat("it must be a whole number from ", least, " to ", most));
  return std::nullopt;
}

std::optional<double> Settings::Number(const std::string& key, double least, double most) const {
  const Json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) {
    if (const auto number = value->get<double>(); number >= least && number <= most) return number;
  }
  Refuse(key, absl::StrCat("it must be a number from ", least, " to ", most));
  return std::nullopt;
}

std::optional<std::string> Settings::Text(const std::string& key) const {
  const Json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_string()) return value->get_ref<const std::string&>();
  Refuse(key, "it must be a string");
  return std::nullopt;
}

Settings Settings::Object(const std::string& key) const {
  const Json* value = Find(key);
  if (value != nullptr && !value->is_object()) {
    Refuse(key, "it must be an object");
    value = nullptr;
  }
  return {file_, value, absl::StrCat(prefix_, Printable(key), ".")};
}

std::vector<const Json*> Settings::Elements(const std::string& key) const {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> elements;
  for (const Json& element : *value) elements.push_back(&element);
  return elements;
}

std::vector<int64_t> Settings::Integers(const std::string& key) const {
  std::vector<int64_t> numbers;
  for (const Json* element : Elements(key)) {
    const std::optional<int64_t> whole = WholeNumber(*element);
    if (!whole) {
      Refuse(key, "it must hold only whole numbers, below 2^53");
      return {};
    }
    numbers.push_back(*whole);
  }
  return numbers;
}

std::vector<std::string> Settings::Texts(const std::string& key) const {
  std::vector<std::string> texts;
  for (const Json* element : Elements(key)) {
    if (!element->is_string()) {
      Refuse(key, "it must hold only strings");
      return {};
    }
    texts.push_back(element->get_ref<const std::string&>());
  }
  return texts;
}

int Settings::Size(const std::string& key, int most) const {
  if (!Has(key)) Refuse(key, "it is required");
  return Integer(key, 1, most).value_or(1);
}

void Settings::Refuse(const std::string& key, const std::string& objection) const {
  if (!file_->status.ok()) return;
  file_->status =
      absl::InvalidArgumentError(absl::StrCat(file_->source, ": ", prefix_, Printable(key), " is ",
                                              Describe(Find(key)), ", but ", objection));
}

const absl::Status& Settings::status() const { return file_->status; }

}  // namespace weft
