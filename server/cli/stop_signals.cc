#include "server/cli/stop_signals.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <thread>

#include "server/log/log.h"

namespace weft {
namespace {

// For the engine to end its step, and for the ports to close.
constexpr double kCleanupSeconds = 5;

}  // namespace

StopSignals& StopSignals::Watch(double drain_seconds) { return *new StopSignals(drain_seconds); }

StopSignals::StopSignals(double drain_seconds) : drain_seconds_(drain_seconds) {
  sigemptyset(&signals_);
  for (const int number : {SIGTERM, SIGINT, SIGALRM}) sigaddset(&signals_, number);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  std::thread([this] { Run(); }).detach();
}

bool StopSignals::Await(int count, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return signalled_.wait_for(lock, timeout, [&] { return count_ >= count; });
}

void StopSignals::EndDrain() {
  const std::lock_guard lock(mutex_);
  ExitWithin(kCleanupSeconds);
}

void StopSignals::ExitWithin(double seconds) {
  const auto whole_seconds = static_cast<unsigned>(std::lround(seconds));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(whole_seconds);
  if (deadline >= deadline_) return;
  deadline_ = deadline;
  alarm(whole_seconds);
}

void StopSignals::Run() {
  for (int number = 0; sigwait(&signals_, &number) == 0 && number != SIGALRM;) {
    const std::lock_guard lock(mutex_);
    ExitWithin(++count_ == 1 ? drain_seconds_ + kCleanupSeconds : kCleanupSeconds);
    signalled_.notify_all();
  }
  // Leaving closes the connections, which tells their clients UNAVAILABLE.
  Log(LogLevel::kWarning, "stopped at the deadline");
  ExitAtOnce();
}

void ExitAtOnce() {
  FlushLog();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace weft
