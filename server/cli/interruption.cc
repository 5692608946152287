#include "server/cli/interruption.h"

#include <semaphore.h>

#include <atomic>

namespace weft {
namespace {

sem_t wake_up;
std::atomic<bool> is_interrupted = false;

}  // namespace

Interruption::Interruption() {
  sem_init(&wake_up, 0, 0);
  is_interrupted = false;
  watcher_ = std::thread([this] {
    while (sem_wait(&wake_up) != 0) continue;
    if (is_interrupted) source_.request_stop();
  });
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) {
    is_interrupted = true;
    sem_post(&wake_up);
  };
  sigaction(SIGINT, &action, &before_);
}

Interruption::~Interruption() {
  sigaction(SIGINT, &before_, nullptr);
  sem_post(&wake_up);
  watcher_.join();
  sem_destroy(&wake_up);
}

bool Interruption::has_come() const { return is_interrupted; }

}  // namespace weft
