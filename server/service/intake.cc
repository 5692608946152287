#include "server/service/intake.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {

absl::Status Intake::Post(size_t bytes, FairThreads::Task task, FairThreads::Objection objection) {
  const std::lock_guard lock(mutex_);
  if (waiting_requests_ >= max_requests_ || waiting_bytes_ >= max_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat("the queue for tokenizing is at its limit of ",
                                                     max_requests_, " requests or ", max_bytes_,
                                                     " bytes; retry later"));
  }
  ++waiting_requests_;
  waiting_bytes_ += bytes;
  auto start = [this, bytes, task = std::move(task)] {
    {
      const std::lock_guard started(mutex_);
      --waiting_requests_;
      waiting_bytes_ -= bytes;
    }
    task();
  };
  pool_.Post(std::move(start), std::move(objection));
  return absl::OkStatus();
}

}  // namespace weft
