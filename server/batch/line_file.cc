#include "server/batch/line_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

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

absl::Status LineFile::LastError() const {
  return absl::FailedPreconditionError(path_ + ": " + std::generic_category().message(errno));
}

}  // namespace weft::batch
