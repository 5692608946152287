// Reads JSON that a stranger wrote, in a request or in a model's folder, into typed variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/field_error.h"

namespace weft {

struct JsonNode;

// A value within a document, which it keeps alive. One that is missing or null is unset, and
// reading it changes nothing. So does reading a value of the wrong type, but the document keeps its
// first error: callers read all that they want and then look at status() once. Not thread-safe.
class JsonField {
 public:
  // A request. As in Python's servers, a number or a boolean may come as a text. Errors are
  // FieldErrors, and quote no text. `text` must hold an object, which `what` names: "the body".
  static absl::StatusOr<JsonField> Parse(std::string_view text, std::string_view what);

  // A file that holds an object. Infinity and NaN are numbers, and errors start with `source`.
  static absl::StatusOr<JsonField> ParseFile(std::string_view text, std::string source);
  // The same for one that holds a list.
  static absl::StatusOr<JsonField> ParseList(std::string_view text, std::string source);
  // The same for values that came in another notation.
  static JsonField FromTree(JsonNode root, std::string source);
  static absl::StatusOr<JsonField> Load(const std::filesystem::path& path);
  // Gives an empty object if there is no such file. A link that dangles is an error.
  static absl::StatusOr<JsonField> LoadIfPresent(const std::filesystem::path& path);

  // INVALID_ARGUMENT, with the path of the value at fault and then the problem.
  const absl::Status& status() const;
  // Takes that problem: "is empty; ...".
  void Refuse(std::string_view problem, Reason reason = Reason::kInvalidValue) const;
  // The problem is "is VALUE, but OBJECTION".
  void RefuseValue(std::string_view objection) const;

  bool is_set() const;
  bool is_null() const;  // Written as null, rather than missing.
  bool is_flag() const;
  bool is_number() const;
  bool is_integer() const;  // A number written with no point or exponent, of at most 64 bits.
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  // Unset, or a text, a list or an object with nothing in it.
  bool is_empty() const;
  // Empty, or the number with which a setting does nothing. False counts as 0, and true as 1.
  bool is_neutral(double neutral) const;

  // These refuse a value that is not an object. Members come in the order of the text.
  JsonField operator[](std::string_view name) const;
  // Every member, null ones too. Each knows its name().
  std::vector<JsonField> members() const;
  // The names of the members that are set.
  std::vector<std::string> names() const;
  // The same, without those that operator[] has been asked for.
  std::vector<std::string> unread_names() const;

  // The name of a member that exists.
  std::string_view name() const { return name_; }
  // Such as "messages[2].role".
  const std::string& path() const { return path_; }

  // The value as compact JSON, with its keys in their order. Empty if it is unset.
  std::string ToText() const;

  // These refuse a value that is not a list.
  size_t size() const;
  JsonField item(size_t index) const;
  std::vector<JsonField> items() const;

  // A whole number may come as 16.0.
  void Read(bool& target) const;
  void Read(int32_t& target) const;
  void Read(int64_t& target) const;
  void Read(uint64_t& target) const;  // A negative number wraps around.
  void Read(float& target) const;     // Finite.
  void Read(double& target) const;
  void Read(std::string& target) const;

  template <typename T>
  void Read(std::optional<T>& target) const {
    if (is_set()) Read(target.emplace());
  }

  template <typename T>
  void Read(std::vector<T>& target) const {
    for (size_t index = 0; index < size() && status().ok(); ++index) {
      target.push_back(item(index).Required<T>());
    }
  }

  template <typename T>
  T Or(T fallback) const {
    Read(fallback);
    return fallback;
  }

  template <typename T>
  T Required() const {
    if (!is_set()) Refuse("is required");
    return Or(T());
  }

  // A single value counts as a list of one.
  template <typename T>
  std::vector<T> OneOrMany() const {
    return is_list() || !is_set() ? Or(std::vector<T>()) : std::vector<T>{Or(T())};
  }

  // These give nothing if the value is unset or refused.
  std::optional<int> Integer(int least, int most) const;
  std::optional<double> Number(double least, double most) const;
  // From 1 to `most`, and required. Gives 1 after a problem, so that arithmetic stays safe.
  int Size(int most) const;

 private:
  struct Document;

  JsonField(std::shared_ptr<Document> document, const JsonNode* node, std::string path,
            std::string_view name = {});
  static absl::StatusOr<JsonField> Open(std::string_view text, std::string source, bool is_file,
                                        bool holds_list = false);

  // Null if the value is of another type.
  template <typename T>
  const T* As() const;
  std::optional<double> AsNumber() const;
  std::optional<int64_t> AsWholeNumber() const;
  std::string Describe() const;
  std::string PathOf(std::string_view name) const;
  // Whether it is set and `is_right`. If it is only set, it is refused for not being `kind`.
  bool Expect(bool is_right, std::string_view kind) const;

  std::shared_ptr<Document> document_;
  const JsonNode* node_;  // Null if it is missing.
  std::string path_;
  std::string_view name_;
};

}  // namespace weft
