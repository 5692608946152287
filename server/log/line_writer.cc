#include "server/log/line_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>
#include <thread>
#include <utility>

namespace weft {
namespace {

constexpr size_t kMaxQueuedBytes = 1 << 20;  // About 4,000 requests' lines.

// Not through stdio, whose lock a stuck write would hold against the process's exit.
bool WriteAll(std::string_view bytes) {
  while (!bytes.empty()) {
    if (const ssize_t count = write(STDERR_FILENO, bytes.data(), bytes.size()); count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {  // The parent process made the pipe non-blocking.
      pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&output, 1, /*timeout=*/-1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// So that a closed pipe or a file at its size limit is only a failed write, and so that the signals
// that stop the server go to the thread that waits for them.
void BlockAllSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace

LineWriter::LineWriter(CaughtUp caught_up) : caught_up_(std::move(caught_up)) {
  std::thread([this] { Run(); }).detach();
}

void LineWriter::Add(std::string line) {
  const std::lock_guard lock(mutex_);
  if (bytes_ >= kMaxQueuedBytes) {
    ++dropped_;
    ++unreported_;
    return;
  }
  bytes_ += line.size();
  lines_.push_back(std::move(line));
  changed_.notify_all();
}

void LineWriter::Flush(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return lines_.empty() && unreported_ == 0; });
}

void LineWriter::Run() {
  BlockAllSignals();
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !lines_.empty(); });
    const std::string& line = lines_.front();
    lock.unlock();
    if (!WriteAll(line)) ++dropped_;
    lock.lock();
    bytes_ -= line.size();
    lines_.pop_front();
    if (const int64_t lines = unreported_; lines > 0 && lines_.empty()) {
      lock.unlock();
      caught_up_(lines);
      lock.lock();
      unreported_ -= lines;
    }
    changed_.notify_all();
  }
}

}  // namespace weft
