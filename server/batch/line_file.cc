#include "server/batch/line_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "runtime/base/status.h"

namespace weft::batch {

absl::StatusOr<std::unique_ptr<LineFile>> LineFile::Open(const std::string& path, int flags) {
  // Without O_NONBLOCK, opening a named pipe would wait for its other end.
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  const int error = errno;
  auto file = std::make_unique<LineFile>(path, descriptor);
  errno = error;
  struct stat about = {};
  if (descriptor < 0 || fstat(descriptor, &about) != 0) return file->LastError();
  if (!S_ISREG(about.st_mode)) return absl::InvalidArgumentError(path + ": not a regular file");
  return file;
}

LineFile::~LineFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status LineFile::ForEachLine(const std::function<absl::Status(Line, bool)>& body) const {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  std::string buffer(64 << 10, '\0');
  Line line{.number = 1};
  for (int64_t position = 0;;) {
    const ssize_t count = pread(descriptor_, buffer.data(), buffer.size(), position);
    if (count < 0) return LastError();
    if (count == 0) {
      line.bytes = position - line.offset;
      return line.bytes > 0 ? body(line, /*is_cut=*/true) : absl::OkStatus();
    }
    const std::string_view block(buffer.data(), count);
    if (position == 0 && block.starts_with(kBom)) line.offset = kBom.size();
    for (size_t end = block.find('\n'); end != block.npos; end = block.find('\n', end + 1)) {
      line.bytes = position + static_cast<int64_t>(end) - line.offset;
      WEFT_RETURN_IF_ERROR(body(line, /*is_cut=*/false));
      line = {.offset = line.offset + line.bytes + 1, .number = line.number + 1};
    }
    position += count;
  }
}

absl::StatusOr<std::string> LineFile::Read(Line line) const {
  std::string text(line.bytes, '\0');
  for (int64_t done = 0; done < line.bytes;) {
    const ssize_t count = pread(descriptor_, &text[done], line.bytes - done, line.offset + done);
    if (count < 0) return LastError();
    if (count == 0) return absl::DataLossError(path_ + ": it shrank while it was being read");
    done += count;
  }
  return text;
}

absl::Status LineFile::Lock() {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  if (errno != EWOULDBLOCK) return LastError();
  return absl::FailedPreconditionError(path_ + ": another run is writing to it");
}

absl::Status LineFile::Truncate(int64_t bytes) {
  return ftruncate(descriptor_, bytes) == 0 ? absl::OkStatus() : LastError();
}

absl::Status LineFile::Append(std::string_view text) {
  const off_t start = lseek(descriptor_, 0, SEEK_END);
  if (start < 0) return LastError();
  while (!text.empty()) {
    const ssize_t count = write(descriptor_, text.data(), text.size());
    if (count < 0) {
      absl::Status error = LastError();
      Truncate(start).IgnoreError();  // If that fails too, the next run drops the cut line.
      return error;
    }
    text.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status LineFile::Sync() {
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : LastError();
}

absl::StatusOr<std::unique_ptr<LineFile>> LineFile::ReplaceWithout(
    std::span<const Line> lines) const {
  std::error_code error;
  const std::string target = std::filesystem::canonical(path_, error);  // A link stays a link.
  struct stat about = {};
  if (error || fstat(descriptor_, &about) != 0) return LastError();
  const std::string partial = target + ".partial";
  auto copy = std::make_unique<LineFile>(
      path_, open(partial.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (copy->descriptor_ < 0) return LastError();
  const absl::Cleanup remove_partial = [&partial] { unlink(partial.c_str()); };
  WEFT_RETURN_IF_ERROR(copy->Lock());

  int64_t next = 0;
  const auto copy_up_to = [&](int64_t end) -> absl::Status {
    while (next < end) {
      WEFT_ASSIGN_OR_RETURN(const std::string block,
                            Read({next, std::min<int64_t>(end - next, 1 << 20)}));
      WEFT_RETURN_IF_ERROR(copy->Append(block));
      next += std::ssize(block);
    }
    return absl::OkStatus();
  };
  for (const Line& line : lines) {
    WEFT_RETURN_IF_ERROR(copy_up_to(line.offset));
    next += line.bytes + 1;
  }
  WEFT_RETURN_IF_ERROR(copy_up_to(about.st_size));
  WEFT_RETURN_IF_ERROR(copy->Sync());
  fchmod(copy->descriptor_, about.st_mode);  // Some file systems have no modes.
  if (rename(partial.c_str(), target.c_str()) != 0) return LastError();
  return copy;
}

absl::Status LineFile::LastError() const {
  return absl::FailedPreconditionError(path_ + ": " + std::generic_category().message(errno));
}

}  // namespace weft::batch
