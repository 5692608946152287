#include "server/security/file_watcher.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "runtime/base/status.h"
#include "server/log/log.h"

namespace weft {
namespace {

// A pipe, such as the shell's <(command), gives its contents only once.
bool IsPipe(const FileFlag& flag) {
  std::error_code ignored;
  return std::filesystem::is_fifo(flag.path, ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileWatcher>> FileWatcher::Start(std::string name,
                                                                std::vector<FileFlag> flags,
                                                                Adopt adopt) {
  const Contents contents = ReadFiles(flags);
  WEFT_RETURN_IF_ERROR(adopt(contents));
  return std::unique_ptr<FileWatcher>(
      new FileWatcher(std::move(name), std::move(flags), std::move(adopt), contents));
}

FileWatcher::FileWatcher(std::string name, std::vector<FileFlag> flags, Adopt adopt,
                         const Contents& contents)
    : name_(std::move(name)),
      flags_(std::move(flags)),
      adopt_(std::move(adopt)),
      last_read_(contents),
      last_offered_(contents) {
  if (std::ranges::any_of(flags_, IsPipe)) return;
  ticker_.emplace(std::chrono::milliseconds(250), [this] { Look(); });
}

// A change counts once two reads agree, so that a file is not caught empty or half written.
void FileWatcher::Look() {
  const Contents previous = std::exchange(last_read_, ReadFiles(flags_));
  if (last_read_ != previous || last_read_ == last_offered_) return;
  last_offered_ = last_read_;
  const absl::Status status = adopt_(last_offered_);
  is_failing_ = !status.ok();
  if (status.ok()) return Log(LogLevel::kInfo, "reloaded", {{"what", name_}});
  Log(LogLevel::kError, "not reloaded",
      {{"what", name_}, {"cause", std::string(status.message())}});
}

}  // namespace weft
