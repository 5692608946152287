#include "runtime/base/json_tree.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/utf8.h"

namespace weft {
namespace {

// The parser does not recurse, but whatever converts or destroys a value does.
constexpr size_t kMaxDepth = 64;

// The parser has no switch for Python's two words, so it is given numbers in their place.
struct StandIn {
  std::string_view word;
  std::string_view number;
  double value;
};
constexpr StandIn kStandIns[] = {{"Infinity", "0.0e-999", std::numeric_limits<double>::infinity()},
                                 {"NaN", "0.0e-998", std::numeric_limits<double>::quiet_NaN()}};

std::string WithStandIns(std::string_view text) {
  std::string result;
  size_t copied = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (text[at] == '\\') ++at;
    if (in_string || at >= text.size() || !absl::ascii_isupper(text[at])) continue;
    for (const StandIn& stand_in : kStandIns) {
      if (!text.substr(at).starts_with(stand_in.word)) continue;
      result.append(text.substr(copied, at - copied)).append(stand_in.number);
      copied = at + stand_in.word.size();
    }
  }
  return result.append(text.substr(copied));
}

void SortByName(JsonNode::Object& object) {
  object.by_name.resize(object.members.size());
  std::iota(object.by_name.begin(), object.by_name.end(), 0);
  std::ranges::stable_sort(object.by_name, {}, [&](uint32_t index) -> const std::string& {
    return object.members[index].name;
  });
}

void IndexMembers(JsonNode::Object& object) {
  SortByName(object);
  std::vector<JsonNode::Member>& members = object.members;
  std::vector<bool> repeats(members.size());
  for (size_t rank = members.size(); rank-- > 1;) {
    const uint32_t later = object.by_name[rank];
    const uint32_t earlier = object.by_name[rank - 1];
    repeats[later] = members[later].name == members[earlier].name;
    if (repeats[later]) members[earlier].node = std::move(members[later].node);
  }
  if (std::ranges::find(repeats, true) == repeats.end()) return;
  std::vector<JsonNode::Member> all = std::exchange(members, {});
  for (size_t index = 0; index < all.size(); ++index) {
    if (!repeats[index]) members.push_back(std::move(all[index]));
  }
  SortByName(object);
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(JsonDialect dialect) : dialect_(dialect) {}

  absl::StatusOr<JsonNode> Finish() && {
    if (!problem_.empty()) return absl::InvalidArgumentError(problem_);
    return std::move(root_);
  }

  bool null() override { return Add(std::monostate()); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? Add(static_cast<int64_t>(value)) : Add(value);
  }
  bool number_float(double value, const std::string& text) override {
    for (const StandIn& stand_in : kStandIns) {
      if (dialect_ == JsonDialect::kPython && text.ends_with(stand_in.number)) {
        value = text.starts_with('-') ? -stand_in.value : stand_in.value;
      }
    }
    return Add(value);
  }
  bool string(std::string& value) override { return Add(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool start_array(size_t /*size*/) override { return Open(JsonNode::List()); }
  bool end_array() override { return Close(); }
  bool start_object(size_t /*size*/) override { return Open(JsonNode::Object()); }
  bool key(std::string& name) override {
    std::get<JsonNode::Object>(open_.back()->value).members.push_back({.name = name});
    return true;
  }
  bool end_object() override {
    IndexMembers(std::get<JsonNode::Object>(open_.back()->value));
    return Close();
  }

  // Leaves out the library's error number, and the input that it quotes, which may be private.
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    problem_ = "is not valid JSON: ";
    problem_ += cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    return false;
  }

 private:
  JsonNode& Next() {
    if (open_.empty()) return root_;
    if (auto* list = std::get_if<JsonNode::List>(&open_.back()->value)) return list->emplace_back();
    return std::get<JsonNode::Object>(open_.back()->value).members.back().node;
  }

  template <typename Value>
  bool Add(Value value) {
    Next().value = std::move(value);
    return true;
  }

  template <typename Container>
  bool Open(Container empty) {
    JsonNode& node = Next();
    node.value = std::move(empty);
    open_.push_back(&node);
    if (open_.size() > kMaxDepth)
      problem_ = absl::StrCat("is nested more than ", kMaxDepth, " deep");
    return problem_.empty();
  }

  bool Close() {
    open_.pop_back();
    return true;
  }

  const JsonDialect dialect_;
  JsonNode root_;
  std::vector<JsonNode*> open_;  // Only the innermost grows, so the others stay where they are.
  std::string problem_;
};

// With or without a byte-order mark, as JSON starts with an ASCII character.
bool IsUtf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         (text.size() >= 2 && (text[0] == 0) != (text[1] == 0));
}

struct Writer {
  void operator()(std::monostate) const { text += "null"; }
  void operator()(const std::string& value) const { text += JsonQuoted(value); }
  void operator()(const JsonNode::List& list) const {
    text += '[';
    for (const JsonNode& item : list) {
      if (&item != list.data()) text += ',';
      std::visit(*this, item.value);
    }
    text += ']';
  }
  void operator()(const JsonNode::Object& object) const {
    text += '{';
    for (const JsonNode::Member& member : object.members) {
      if (&member != object.members.data()) text += ',';
      absl::StrAppend(&text, JsonQuoted(member.name), ":");
      std::visit(*this, member.node.value);
    }
    text += '}';
  }
  void operator()(auto scalar) const { text += nlohmann::json(scalar).dump(); }

  std::string& text;
};

}  // namespace

void JsonNode::Object::Index() { IndexMembers(*this); }

const JsonNode::Member* JsonNode::Object::Find(std::string_view name) const {
  const auto name_of = [this](uint32_t index) -> std::string_view { return members[index].name; };
  const auto found = std::ranges::lower_bound(by_name, name, {}, name_of);
  return found != by_name.end() && name_of(*found) == name ? &members[*found] : nullptr;
}

absl::StatusOr<JsonNode> ParseJson(std::string_view text, JsonDialect dialect) {
  if (IsUtf16(text)) return absl::InvalidArgumentError("is UTF-16; JSON must be UTF-8");
  if (const auto offset = FindInvalidUtf8(text)) {
    return absl::InvalidArgumentError(
        absl::StrCat("is not valid UTF-8 at byte ", *offset, "; JSON must be UTF-8"));
  }
  std::string rewritten;
  if (dialect == JsonDialect::kPython) text = rewritten = WithStandIns(text);
  TreeBuilder builder(dialect);
  nlohmann::json::sax_parse(text, static_cast<nlohmann::json::json_sax_t*>(&builder));
  return std::move(builder).Finish();
}

std::string WriteJson(const JsonNode& node) {
  std::string text;
  std::visit(Writer{text}, node.value);
  return text;
}

std::string JsonQuoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace weft
