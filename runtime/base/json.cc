#include "runtime/base/json.h"

#include <cmath>
#include <limits>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/files.h"
#include "runtime/base/json_tree.h"
#include "runtime/base/status.h"

namespace weft {

struct JsonField::Document {
  JsonNode root;
  std::string source;
  bool is_file = false;
  absl::Status status;
};

JsonField::JsonField(std::shared_ptr<Document> document, const JsonNode* node, std::string path,
                     std::string_view name)
    : document_(std::move(document)), node_(node), path_(std::move(path)), name_(name) {}

absl::StatusOr<JsonField> JsonField::Open(std::string_view text, std::string source, bool is_file,
                                          bool holds_list) {
  absl::StatusOr<JsonNode> root =
      ParseJson(text, is_file ? JsonDialect::kPython : JsonDialect::kStrict);
  if (!root.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(source, " ", root.status().message()));
  }
  const auto document = std::make_shared<Document>();
  *document = {*std::move(root), std::move(source), is_file};
  JsonField field(document, &document->root, "");
  if (holds_list ? field.is_list() : field.is_object()) return field;
  return absl::InvalidArgumentError(absl::StrCat(document->source, " is ", field.Describe(),
                                                 "; it must be a JSON ",
                                                 holds_list ? "list" : "object"));
}

absl::StatusOr<JsonField> JsonField::Parse(std::string_view text, std::string_view what) {
  return Open(text, std::string(what), /*is_file=*/false);
}

absl::StatusOr<JsonField> JsonField::ParseFile(std::string_view text, std::string source) {
  return Open(text, std::move(source), /*is_file=*/true);
}

absl::StatusOr<JsonField> JsonField::ParseList(std::string_view text, std::string source) {
  return Open(text, std::move(source), /*is_file=*/true, /*holds_list=*/true);
}

JsonField JsonField::FromTree(JsonNode root, std::string source) {
  const auto document = std::make_shared<Document>();
  *document = {std::move(root), std::move(source), /*is_file=*/true};
  return {document, &document->root, ""};
}

absl::StatusOr<JsonField> JsonField::Load(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return ParseFile(text, path.string());
}

absl::StatusOr<JsonField> JsonField::LoadIfPresent(const std::filesystem::path& path) {
  absl::StatusOr<JsonField> file = Load(path);
  if (!absl::IsNotFound(file.status())) return file;
  std::error_code no_such_file;
  if (!std::filesystem::is_symlink(path, no_such_file)) return ParseFile("{}", path.string());
  return absl::FailedPreconditionError(path.string() + " is a link to a file that does not exist");
}

const absl::Status& JsonField::status() const { return document_->status; }

void JsonField::Refuse(std::string_view problem, Reason reason) const {
  if (!status().ok()) return;
  document_->status = document_->is_file
                          ? absl::InvalidArgumentError(absl::StrCat(document_->source, ": ", path_,
                                                                    " ", std::string(problem)))
                          : InvalidField(path_, std::string(problem), reason);
}

void JsonField::RefuseValue(std::string_view objection) const {
  Refuse(absl::StrCat("is ", Describe(), ", but ", std::string(objection)));
}

bool JsonField::Expect(bool is_right, std::string_view kind) const {
  if (is_set() && !is_right) {
    Refuse(absl::StrCat("is ", Describe(), "; it must be ", std::string(kind)));
  }
  return is_set() && is_right;
}

template <typename T>
const T* JsonField::As() const {
  return node_ == nullptr ? nullptr : std::get_if<T>(&node_->value);
}

std::optional<double> JsonField::AsNumber() const {
  if (const auto* number = As<double>()) return *number;
  if (const auto* number = As<int64_t>()) return static_cast<double>(*number);
  if (const auto* number = As<uint64_t>()) return static_cast<double>(*number);
  double number = 0;
  const auto* text = As<std::string>();
  if (text != nullptr && !document_->is_file && absl::SimpleAtod(*text, &number)) return number;
  return std::nullopt;
}

std::optional<int64_t> JsonField::AsWholeNumber() const {
  if (const auto* whole = As<int64_t>()) return *whole;
  // A double holds each whole number up to 2^53 exactly.
  const double number = AsNumber().value_or(NAN);
  if (std::abs(number) <= 0x1p53 && number == std::trunc(number)) {
    return static_cast<int64_t>(number);
  }
  return std::nullopt;
}

// A request's text may be private, so only a file's is quoted.
std::string JsonField::Describe() const {
  if (!is_set()) return is_null() ? "null" : "missing";
  if (const auto* text = As<std::string>()) return document_->is_file ? Quoted(*text) : "a string";
  if (const auto* flag = As<bool>()) return *flag ? "true" : "false";
  if (const auto* large = As<uint64_t>()) return absl::StrCat(*large);
  if (const std::optional<int64_t> whole = AsWholeNumber()) return absl::StrCat(*whole);
  if (const auto* number = As<double>()) return absl::StrCat(*number);
  if (is_object()) return "an object";
  return document_->is_file && size() == 1 && item(0).is_text() ? item(0).Describe() : "a list";
}

bool JsonField::is_set() const { return node_ != nullptr && !is_null(); }
bool JsonField::is_null() const { return As<std::monostate>() != nullptr; }
bool JsonField::is_flag() const { return As<bool>() != nullptr; }
bool JsonField::is_number() const { return is_integer() || As<double>() != nullptr; }
bool JsonField::is_integer() const { return As<int64_t>() != nullptr || As<uint64_t>() != nullptr; }
bool JsonField::is_text() const { return As<std::string>() != nullptr; }
bool JsonField::is_list() const { return As<JsonNode::List>() != nullptr; }
bool JsonField::is_object() const { return As<JsonNode::Object>() != nullptr; }

bool JsonField::is_empty() const {
  if (const auto* text = As<std::string>()) return text->empty();
  if (const auto* list = As<JsonNode::List>()) return list->empty();
  if (const auto* object = As<JsonNode::Object>()) return object->members.empty();
  return !is_set();
}

bool JsonField::is_neutral(double neutral) const {
  if (const auto* flag = As<bool>()) return (*flag ? 1 : 0) == neutral;
  return is_empty() || AsNumber() == neutral;
}

std::string JsonField::PathOf(std::string_view name) const {
  return absl::StrCat(path_, path_.empty() ? "" : ".", Printable(name));
}

JsonField JsonField::operator[](std::string_view name) const {
  const JsonNode::Member* member =
      Expect(is_object(), "an object") ? As<JsonNode::Object>()->Find(name) : nullptr;
  if (member == nullptr) return {document_, nullptr, PathOf(name)};
  member->was_read = true;
  return {document_, &member->node, PathOf(name), member->name};
}

std::vector<JsonField> JsonField::members() const {
  std::vector<JsonField> members;
  if (!Expect(is_object(), "an object")) return members;
  for (const JsonNode::Member& member : As<JsonNode::Object>()->members) {
    members.push_back({document_, &member.node, PathOf(member.name), member.name});
  }
  return members;
}

std::vector<std::string> JsonField::names() const {
  std::vector<std::string> names;
  if (!Expect(is_object(), "an object")) return names;
  for (const JsonNode::Member& member : As<JsonNode::Object>()->members) {
    if (!std::holds_alternative<std::monostate>(member.node.value)) names.push_back(member.name);
  }
  return names;
}

std::vector<std::string> JsonField::unread_names() const {
  std::vector<std::string> unread = names();
  std::erase_if(unread, [this](const std::string& name) {
    return As<JsonNode::Object>()->Find(name)->was_read;
  });
  return unread;
}

std::string JsonField::ToText() const { return is_set() ? WriteJson(*node_) : ""; }

size_t JsonField::size() const {
  return Expect(is_list(), "a list") ? As<JsonNode::List>()->size() : 0;
}

JsonField JsonField::item(size_t index) const {
  return {document_, index < size() ? &(*As<JsonNode::List>())[index] : nullptr,
          absl::StrCat(path_, "[", index, "]")};
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> items;
  items.reserve(size());
  for (size_t index = 0; index < size(); ++index) items.push_back(item(index));
  return items;
}

void JsonField::Read(bool& target) const {
  const bool is_lenient = !document_->is_file;
  if (is_lenient && is_text() && absl::SimpleAtob(*As<std::string>(), &target)) return;
  const std::optional<double> number = AsNumber();
  if (Expect(is_flag() || (is_lenient && (number == 0 || number == 1)), "true or false")) {
    target = is_flag() ? *As<bool>() : number == 1;
  }
}

void JsonField::Read(int32_t& target) const {
  const int64_t whole = AsWholeNumber().value_or(std::numeric_limits<int64_t>::max());
  if (Expect(std::in_range<int32_t>(whole), "a whole number of at most 32 bits")) {
    target = static_cast<int32_t>(whole);
  }
}

void JsonField::Read(int64_t& target) const {
  const std::optional<int64_t> whole = AsWholeNumber();
  if (Expect(whole.has_value(), "a whole number of at most 64 bits")) target = whole.value_or(0);
}

void JsonField::Read(uint64_t& target) const {
  if (const auto* large = As<uint64_t>()) {
    target = *large;
  } else if (document_->is_file || !is_text() || !absl::SimpleAtoi(*As<std::string>(), &target)) {
    target = Or(static_cast<int64_t>(target));
  }
}

void JsonField::Read(float& target) const {
  const double number = AsNumber().value_or(NAN);
  if (Expect(std::abs(number) <= std::numeric_limits<float>::max(), "a number")) {
    target = static_cast<float>(number);
  }
}

void JsonField::Read(double& target) const {
  const std::optional<double> number = AsNumber();
  if (Expect(number.has_value(), "a number")) target = number.value_or(0);
}

void JsonField::Read(std::string& target) const {
  if (Expect(is_text(), "a string")) target = *As<std::string>();
}

std::optional<int> JsonField::Integer(int least, int most) const {
  const int64_t whole = AsWholeNumber().value_or(std::numeric_limits<int64_t>::max());
  const std::string kind = absl::StrCat("a whole number from ", least, " to ", most);
  if (Expect(whole >= least && whole <= most, kind)) return static_cast<int>(whole);
  return std::nullopt;
}

std::optional<double> JsonField::Number(double least, double most) const {
  const double number = AsNumber().value_or(NAN);
  const std::string kind = absl::StrCat("a number from ", least, " to ", most);
  if (Expect(number >= least && number <= most, kind)) return number;
  return std::nullopt;
}

int JsonField::Size(int most) const {
  if (!is_set()) Refuse("is required");
  return Integer(1, most).value_or(1);
}

}  // namespace weft
