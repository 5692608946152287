#include "server/cli/keyboard.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace weft {
namespace {

// A byte for each signal. It is never closed, since another thread may still be in the handler.
int signal_pipe[2] = {-1, -1};

void NoteSignal(int signal) {
  const int error = errno;
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t count = write(signal_pipe[1], &byte, 1);
  errno = error;
}

}  // namespace

Keyboard::Keyboard() {
  if (signal_pipe[0] < 0 && pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0) return;
  Catch();
}

Keyboard::~Keyboard() {
  if (signal_pipe[0] < 0) return;
  Release();
  for (char signal = 0; read(signal_pipe[0], &signal, 1) == 1;) raise(signal);
}

Keyboard::Event Keyboard::Next() {
  while (true) {
    pollfd sources[] = {{signal_pipe[0], POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    if (poll(sources, 2, -1) < 0) continue;
    char byte = 0;
    if (read(signal_pipe[0], &byte, 1) == 1) return {.signal = byte};
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) return {};
    wchar_t character = 0;
    const size_t used = std::mbrtowc(&character, &byte, 1, &state_);
    if (used == 1) return {.character = character};
    if (used == static_cast<size_t>(-1)) state_ = {};  // The byte is not UTF-8, and is dropped.
  }
}

void Keyboard::PassOn(int signal) {
  Release();
  raise(signal);
  Catch();
}

void Keyboard::Catch() {
  struct sigaction action = {};
  action.sa_handler = NoteSignal;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &before_[i]);
}

void Keyboard::Release() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
}

}  // namespace weft
