// The input of a batch: a JSON object a line, with a `custom_id`, a `method`, a `url` and a `body`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/batch/line_file.h"

namespace weft::batch {

// All that is kept in memory of a line that is not blank.
struct Entry {
  Line line;
  // From its text, so that it stays when other lines come or go. No other entry has it.
  uint64_t id = 0;
  int64_t same_custom_id_as = 0;  // The number of the line that has it, if that is another.
};

struct Request {
  std::optional<std::string> custom_id;
  std::string url;
  std::string body;
  // Its start is the same as another's about as far as their prompts' tokens are.
  std::string prompt;
  std::string problem;  // If not empty, why it cannot be answered.
};

class Requests {
 public:
  static absl::StatusOr<Requests> Open(const std::string& path);

  // By rising id.
  absl::StatusOr<std::vector<Entry>> List() const;
  // An error is about the file, never about what a line says.
  absl::StatusOr<Request> Read(const Entry& entry) const;

 private:
  absl::StatusOr<std::string> TextOf(Line line) const;

  std::unique_ptr<LineFile> file_;
};

}  // namespace weft::batch
