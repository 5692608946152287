#include "server/cli/progress.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"

namespace weft {
namespace {

constexpr auto kBarInterval = std::chrono::milliseconds(100);
constexpr auto kLineInterval = std::chrono::seconds(5);
constexpr int kBarWidth = 16;  // So that the line fits in 80 columns.

}  // namespace

Progress::Progress(std::string action, bool allow_bar, Lines lines)
    : action_(std::move(action)),
      as_bar_(allow_bar && isatty(STDERR_FILENO)),
      shows_end_(as_bar_ || lines == Lines::kAlways) {
  if (!shows_end_) next_ = Clock::now() + kLineInterval;
}

void Progress::Show(int64_t done, int64_t total, const std::string& detail, Fields fields) {
  const Clock::time_point now = Clock::now();
  if (std::exchange(total_, total) != total) {
    first_done_ = done;
    first_time_ = now;
  }
  if (now < next_ && (done < total || !shows_end_)) return;
  next_ = now + (as_bar_ ? kBarInterval : kLineInterval);
  const std::optional<int64_t> left = SecondsLeft(done, total, now);
  if (!as_bar_) {
    if (left) fields.push_back({"seconds_left", *left});
    return Log(LogLevel::kInfo, action_, fields);
  }
  const double share = done < total ? static_cast<double>(done) / total : 1;
  absl::FPrintF(stderr, "\r%s [%-*s] %3d%%  %s%s\x1b[K", action_, kBarWidth,
                std::string(static_cast<size_t>(share * kBarWidth), '='),
                static_cast<int>(share * 100), detail,
                left ? ", " + absl::FormatDuration(absl::Seconds(*left)) + " left" : "");
  bar_is_open_ = true;
}

void Progress::EndBar() {
  if (std::exchange(bar_is_open_, false)) std::fputc('\n', stderr);
}

std::optional<int64_t> Progress::SecondsLeft(int64_t done, int64_t total,
                                             Clock::time_point now) const {
  if (done <= first_done_ || done >= total) return std::nullopt;
  const std::chrono::duration<double> taken = now - first_time_;
  return static_cast<int64_t>(std::ceil(taken.count() * (total - done) / (done - first_done_)));
}

}  // namespace weft
