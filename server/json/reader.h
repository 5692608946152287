// Reads JSON that a stranger wrote into typed variables.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace weft {

// A value within a document, which it keeps alive. One that is missing or null is unset, and
// reading it changes nothing. The document keeps its first error, so callers read all that they
// want and then look at status() once. Not thread-safe.
class JsonField {
 public:
  // `text` must hold an object. `what` names it in an error: "the body".
  static absl::StatusOr<JsonField> Parse(std::string_view text, std::string_view what);

  // INVALID_ARGUMENT, with a message that starts with the path of the value at fault.
  const absl::Status& status() const;
  // Takes the rest of that message: "is empty; ...".
  void Refuse(std::string_view problem) const;

  bool is_set() const;
  bool is_text() const;
  bool is_list() const;
  bool is_number() const;
  // Unset, or a text, a list or an object with nothing in it.
  bool is_empty() const;

  // These refuse a value that is not an object.
  JsonField operator[](const std::string& name) const;
  std::vector<std::string> names() const;
  // The names of the members that are set, and that operator[] of this JsonField was not asked for.
  std::vector<std::string> unread_names() const;
  std::string ObjectText() const;

  // Refuses a value that is not a list.
  size_t size() const;
  JsonField item(size_t index) const;

  // As in Python's servers, a number or a boolean may come as a text, and a whole number as 16.0.
  void Read(bool& target) const;
  void Read(int32_t& target) const;
  void Read(uint64_t& target) const;  // A negative number wraps around.
  void Read(float& target) const;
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

 private:
  struct Document;

  JsonField(std::shared_ptr<Document> document, const nlohmann::json& value, std::string path);

  // Whether it is set and `is_right`. If it is only set, it is refused for not being `kind`.
  bool Expect(bool is_right, std::string_view kind) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* value_;
  std::string path_;
  mutable std::set<std::string> asked_;
};

}  // namespace weft
