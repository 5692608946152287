#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/security/file_text.h"
#include "server/service/ticker.h"

namespace weft {

// Follows a few files on a thread of its own. It compares their contents, so it notices a rewrite,
// a rename and a swapped symlink alike.
class FileWatcher {
 public:
  using Contents = absl::StatusOr<std::vector<FileText>>;
  // Takes up new contents, or the failure to read them. An error says what is wrong with them.
  using Adopt = std::function<absl::Status(const Contents&)>;

  // Calls `adopt` now, which must succeed, and again after each change. `name` is for the log.
  static absl::StatusOr<std::unique_ptr<FileWatcher>> Start(std::string name,
                                                            std::vector<FileFlag> flags,
                                                            Adopt adopt);

  // Whether `adopt` refused the files as they are now. Thread-safe.
  bool is_failing() const { return is_failing_; }

 private:
  FileWatcher(std::string name, std::vector<FileFlag> flags, Adopt adopt, const Contents& contents);

  void Look();

  const std::string name_;
  const std::vector<FileFlag> flags_;
  const Adopt adopt_;
  Contents last_read_;
  Contents last_offered_;
  std::atomic<bool> is_failing_ = false;
  std::optional<Ticker> ticker_;  // Last, since it uses the above.
};

}  // namespace weft
