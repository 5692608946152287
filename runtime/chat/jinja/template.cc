#include "runtime/chat/jinja/template.h"

#include <limits>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/interpreter.h"
#include "runtime/chat/jinja/parser.h"

namespace weft::jinja {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

// A message may quote a request, and must still fit a reply's headers.
absl::Status Failure(std::string_view message, const std::string& suffix = "") {
  std::string text;
  Utf8Assembler().Append(message.substr(0, 500), text);
  return absl::InvalidArgumentError(text + suffix);
}

absl::Status Failure(const Error& error, int line) {
  return Failure(error.what(), " (line " + std::to_string(line) + ")");
}

// Takes the events of nlohmann::json::sax_parse.
class ValueBuilder {
 public:
  using Json = nlohmann::json;

  bool null() { return Put(Value::None()); }
  bool boolean(bool value) { return Put(Value::Bool(value)); }
  bool number_integer(int64_t value) { return Put(Value::Integer(value)); }
  bool number_unsigned(uint64_t value) {
    const bool fits = value <= std::numeric_limits<int64_t>::max();
    return Put(fits ? Value::Integer(value) : Value::Float(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) { return Put(Value::Float(value)); }
  bool string(const std::string& text) { return Put(Value::String(text)); }
  bool key(const std::string& text) { return string(text); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  bool start_object(size_t size) { return start_array(size); }
  bool start_array(size_t /*size*/) {
    if (open_.size() > Value::kMaxDepth / 2) throw Error("it nests too deep");
    open_.emplace_back();
    return true;
  }
  bool end_array() { return Put(Value::Sequence(Pop())); }
  bool end_object() {
    const List members = Pop();
    Dict dict;
    for (size_t i = 0; i < members.size(); i += 2) dict.Set(members[i], members[i + 1]);
    return Put(Value::Mapping(std::move(dict)));
  }

  static bool parse_error(size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    throw Error("not valid JSON at byte " + std::to_string(position));
  }

  const Value& result() const { return open_[0][0]; }

 private:
  bool Put(Value value) {
    budget_.Items(1);
    open_.back().push_back(std::move(value));
    return true;
  }

  List Pop() {
    List members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  std::vector<List> open_{
      1};  // The members so far of each open container; keys and values in turn.
  Budget budget_;
};

}  // namespace

absl::StatusOr<Template> Template::Compile(std::string_view source) {
  if (source.size() > kMaxSourceBytes) return Failure("it is over 1 MiB long");
  if (FindInvalidUtf8(source)) return Failure("it is not valid UTF-8");
  int line = 1;
  try {
    Template result;
    result.body_ = Parse(source, line);
    return result;
  } catch (const Error& error) {
    return Failure(error, line);
  }
}

absl::StatusOr<std::string> Template::Render(const Dict& variables, int64_t time) const {
  int line = 1;
  try {
    return Interpret(body_, variables, time, line);
  } catch (const Error& error) {
    return Failure(error, line);
  }
}

absl::StatusOr<Dict> ParseVariables(std::string_view json_object) {
  try {
    ValueBuilder builder;
    nlohmann::json::sax_parse(json_object, &builder);
    return builder.result().dict();
  } catch (const Error& error) {
    return Failure(error.what());
  }
}

}  // namespace weft::jinja
