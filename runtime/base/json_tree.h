// Parsed JSON, as JsonField sees it. nlohmann's own tree either sorts keys or takes quadratic time
// to keep their order, so only its parser is used.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

struct JsonNode {
  struct Member;
  using List = std::vector<JsonNode>;

  // As in Python, a key that comes twice keeps its first place and takes its last value.
  struct Object {
    // Call it once all members are there.
    void Index();
    const Member* Find(std::string_view name) const;

    std::vector<Member> members;    // In the order of the text.
    std::vector<uint32_t> by_name;  // Their indices, sorted.
  };

  // An integer is a uint64_t only if an int64_t cannot hold it.
  std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string, List, Object> value;
};

struct JsonNode::Member {
  std::string name;
  JsonNode node;
  mutable bool was_read = false;
};

// Python's json module writes Infinity and NaN, which JSON does not have.
enum class JsonDialect { kStrict, kPython };

// Accepts a byte-order mark. An error's message is a sentence with no subject: "is not valid JSON".
absl::StatusOr<JsonNode> ParseJson(std::string_view text, JsonDialect dialect);

// Compact, with keys in their order.
std::string WriteJson(const JsonNode& node);

// As a JSON string, in its quotes. Bytes that form no character become U+FFFD.
std::string JsonQuoted(std::string_view text);

}  // namespace weft
