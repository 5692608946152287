#pragma once

#include <array>
#include <csignal>
#include <cwchar>

namespace weft {

// While it lives, the signals that concern a line editor come in turn with the characters of
// standard input, rather than at any moment and on any thread. There is one at a time.
class Keyboard {
 public:
  // If both are 0, the input has ended.
  struct Event {
    wchar_t character = 0;
    int signal = 0;
  };

  Keyboard();
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard();

  Event Next();
  // Lets a signal do what it would have done: end the process, or stop it for a while.
  void PassOn(int signal);

 private:
  static constexpr std::array kSignals = {SIGINT, SIGWINCH, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT};

  void Catch();
  void Release();

  std::array<struct sigaction, kSignals.size()> before_ = {};
  std::mbstate_t state_ = {};
};

}  // namespace weft
