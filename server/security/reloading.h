#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/status.h"
#include "server/log/log.h"
#include "server/security/file_text.h"
#include "server/service/ticker.h"

namespace weft {

// What `T::Parse` makes of some files, kept up to date. It compares their contents, so it notices
// a rewrite, a rename and a swapped symlink alike. Files that do not parse leave the last good
// value in place. Thread-safe.
template <typename T>
class Reloading {
 public:
  // `name` is for the log. The files must be good now.
  static absl::StatusOr<std::unique_ptr<Reloading>> Open(std::string name,
                                                         std::vector<std::string> paths) {
    WEFT_ASSIGN_OR_RETURN(std::vector<FileText> files, ReadFiles(paths));
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const T> value, T::Parse(files));
    return std::unique_ptr<Reloading>(
        new Reloading(std::move(name), std::move(paths), std::move(files), std::move(value)));
  }

  std::shared_ptr<const T> Get() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 private:
  Reloading(std::string name, std::vector<std::string> paths, std::vector<FileText> files,
            std::shared_ptr<const T> value)
      : name_(std::move(name)),
        paths_(std::move(paths)),
        seen_(std::move(files)),
        value_(std::move(value)) {}

  void Refresh() {
    absl::StatusOr<std::vector<FileText>> files = ReadFiles(paths_);
    if (files == seen_) return;
    seen_ = std::move(files);
    if (const absl::Status status = Adopt(); status.ok()) {
      Log(LogLevel::kInfo, "reloaded", {{"what", name_}});
    } else {
      Log(LogLevel::kError, "not reloaded",
          {{"what", name_}, {"cause", std::string(status.message())}});
    }
  }

  absl::Status Adopt() {
    WEFT_RETURN_IF_ERROR(seen_.status());
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const T> value, T::Parse(*seen_));
    const std::lock_guard lock(mutex_);
    value_ = std::move(value);
    return absl::OkStatus();
  }

  const std::string name_;
  const std::vector<std::string> paths_;
  absl::StatusOr<std::vector<FileText>> seen_;  // The ticker's own.
  mutable std::mutex mutex_;
  std::shared_ptr<const T> value_;
  // Last, since it uses the above.
  Ticker ticker_{std::chrono::milliseconds(500), [this] { Refresh(); }};
};

}  // namespace weft
