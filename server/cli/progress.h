#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "server/log/log.h"

namespace weft {

// Shows how far a long job has come, and the time left. That is a bar if it is allowed and standard
// error is a terminal, and otherwise a line in the log now and then.
class Progress {
 public:
  // Whether the log also tells of a job that ends within a few seconds.
  enum class Lines { kAlways, kOnlyIfSlow };

  // `action` is such as "downloading".
  Progress(std::string action, bool allow_bar, Lines lines = Lines::kAlways);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { EndBar(); }

  // Call it as often as you like. The bar shows `detail`, and the log has `fields`.
  void Show(int64_t done, int64_t total, const std::string& detail, Fields fields);

  // Makes way for other output.
  void EndBar();

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<int64_t> SecondsLeft(int64_t done, int64_t total, Clock::time_point now) const;

  const std::string action_;
  const bool as_bar_;
  const bool shows_end_;
  bool bar_is_open_ = false;
  Clock::time_point next_;
  // Where the pace is measured from. A new total starts anew.
  int64_t total_ = -1;
  int64_t first_done_ = 0;
  Clock::time_point first_time_;
};

}  // namespace weft
