#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/security/file_text.h"

namespace weft {

// Whether `text` can travel in a header as a key: printable ASCII, with no space.
bool IsWellFormedApiKey(std::string_view text);

// The keys that a server accepts. No error quotes a key.
class ApiKeys {
 public:
  // False, with no effect, if the key is not well formed.
  bool Add(std::string_view key);

  // Adds the key on each line, and skips blank lines and those that start with #. An error names
  // the first line that is none of these, or says that there is no key. The good lines still count.
  absl::Status AddLines(const FileText& file);

  // Takes the value of an `authorization` header. Gives a name for its key that is the same on
  // every server, or UNAUTHENTICATED. The time taken says nothing about the accepted keys' bytes.
  absl::StatusOr<std::string> Identify(std::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest Hash(std::string_view key);

  // Digests all have one length, whatever the keys' are.
  std::vector<Digest> digests_;
};

}  // namespace weft
