#include "server/json/reader.h"

#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/text/utf8.h"

namespace weft {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 64;
constexpr size_t kMaxNameBytes = 64;

// The parser does not recurse, but what prints a value does.
bool IsTooDeep(std::string_view text) {
  int depth = 0;
  bool in_text = false;
  for (size_t at = 0; at < text.size() && depth <= kMaxDepth; ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') in_text = !in_text;
    if (!in_text) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxDepth;
}

// Without the library's error number, and without the input that it quotes.
std::string Cause(const json::exception& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find("] ") + 2);
  return std::string(
      cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '"))));
}

// Never quotes a text, which may be long or private.
std::string Describe(const json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return "a list";
  return value.is_object() ? "an object" : value.dump();
}

std::optional<double> NumberIn(const json& value) {
  if (value.is_number()) return value.get<double>();
  double number = 0;
  if (value.is_string() && absl::SimpleAtod(value.get<std::string>(), &number)) return number;
  return std::nullopt;
}

const json& Unset() {
  static const json unset;
  return unset;
}

}  // namespace

struct JsonField::Document {
  json root;
  absl::Status status;
};

JsonField::JsonField(std::shared_ptr<Document> document, const json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {}

absl::StatusOr<JsonField> JsonField::Parse(std::string_view text, std::string_view what) {
  const auto invalid = [what](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(std::string(what), words...));
  };
  if (const auto offset = FindInvalidUtf8(text)) {
    return invalid(" is not valid UTF-8 at byte ", *offset, "; JSON must be UTF-8");
  }
  if (IsTooDeep(text)) return invalid(" is nested more than ", kMaxDepth, " deep");
  const auto document = std::make_shared<Document>();
  try {
    document->root = json::parse(text);
  } catch (const json::exception& error) {
    return invalid(" is not valid JSON: ", Cause(error));
  }
  if (document->root.is_object()) return JsonField(document, document->root, "");
  return invalid(" is ", Describe(document->root), "; it must be a JSON object");
}

const absl::Status& JsonField::status() const { return document_->status; }

void JsonField::Refuse(std::string_view problem) const {
  if (!status().ok()) return;
  document_->status = absl::InvalidArgumentError(absl::StrCat(path_, " ", std::string(problem)));
}

bool JsonField::Expect(bool is_right, std::string_view kind) const {
  if (is_set() && !is_right) {
    Refuse(absl::StrCat("is ", Describe(*value_), "; it must be ", std::string(kind)));
  }
  return is_set() && is_right;
}

bool JsonField::is_set() const { return !value_->is_null(); }
bool JsonField::is_text() const { return value_->is_string(); }
bool JsonField::is_list() const { return value_->is_array(); }
bool JsonField::is_number() const { return value_->is_number(); }

bool JsonField::is_empty() const {
  return is_text() ? value_->get_ref<const std::string&>().empty() : value_->empty();
}

JsonField JsonField::operator[](const std::string& name) const {
  asked_.insert(name);
  const bool found = Expect(value_->is_object(), "an object") && value_->contains(name);
  return {
      document_, found ? value_->at(name) : Unset(),
      absl::StrCat(path_, path_.empty() ? "" : ".", std::string(Utf8Prefix(name, kMaxNameBytes)))};
}

std::vector<std::string> JsonField::names() const {
  std::vector<std::string> names;
  if (!Expect(value_->is_object(), "an object")) return names;
  for (const auto& member : value_->items()) {
    if (!member.value().is_null()) names.push_back(member.key());
  }
  return names;
}

std::vector<std::string> JsonField::unread_names() const {
  std::vector<std::string> unread = names();
  std::erase_if(unread, [this](const std::string& name) { return asked_.contains(name); });
  return unread;
}

std::string JsonField::ObjectText() const {
  return Expect(value_->is_object(), "an object") ? value_->dump() : "";
}

size_t JsonField::size() const { return Expect(is_list(), "a list") ? value_->size() : 0; }

JsonField JsonField::item(size_t index) const {
  return {document_, index < size() ? value_->at(index) : Unset(),
          absl::StrCat(path_, "[", index, "]")};
}

void JsonField::Read(bool& target) const {
  if (is_text() && absl::SimpleAtob(value_->get<std::string>(), &target)) return;
  const std::optional<double> number = NumberIn(*value_);
  if (Expect(value_->is_boolean() || number == 0 || number == 1, "true or false")) {
    target = number ? number == 1 : value_->get<bool>();
  }
}

void JsonField::Read(int32_t& target) const {
  const double number = NumberIn(*value_).value_or(NAN);
  const bool fits = std::abs(number) <= std::numeric_limits<int32_t>::max();
  if (Expect(fits && number == std::trunc(number), "a whole number of at most 32 bits")) {
    target = static_cast<int32_t>(number);
  }
}

void JsonField::Read(uint64_t& target) const {
  // A double holds only 53 bits, so it comes last.
  if (value_->is_number_integer()) {
    target = value_->get<uint64_t>();
    return;
  }
  if (is_text() && absl::SimpleAtoi(value_->get<std::string>(), &target)) return;
  const double number = NumberIn(*value_).value_or(NAN);
  const bool is_exact = std::abs(number) <= 0x1p53 && number == std::trunc(number);
  if (Expect(is_exact, "a whole number of at most 64 bits")) target = static_cast<int64_t>(number);
}

void JsonField::Read(float& target) const {
  const double number = NumberIn(*value_).value_or(NAN);
  if (Expect(std::abs(number) <= std::numeric_limits<float>::max(), "a number")) {
    target = static_cast<float>(number);
  }
}

void JsonField::Read(std::string& target) const {
  if (Expect(is_text(), "a string")) target = value_->get<std::string>();
}

}  // namespace weft
