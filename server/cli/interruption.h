#pragma once

#include <csignal>
#include <stop_token>
#include <thread>

namespace weft {

// While it lives, Ctrl-C asks for a stop rather than ending the process. There is one at a time.
class Interruption {
 public:
  Interruption();
  ~Interruption();

  std::stop_token token() const { return source_.get_token(); }
  bool has_come() const;

 private:
  std::stop_source source_;
  struct sigaction before_ = {};
  std::thread watcher_;  // Stopping runs callbacks, which a signal's handler may not.
};

}  // namespace weft
