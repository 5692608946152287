#pragma once

#include <functional>

#include "runtime/constraint/fair_threads.h"
#include "runtime/engine/guide.h"

namespace weft {

// Answers mask orders away from the engine's thread. A guide that has been slow moves to a lane of
// its own, whose few threads yield the processor to all others. An answer is given up as soon as
// its sequence has ended. Thread-safe.
class MaskThreads {
 public:
  using Delivery = std::function<void(SequenceId, Guidance)>;

  // `deliver` is called on one of the threads. They start with the first order.
  explicit MaskThreads(Delivery deliver);
  // Gives up the answers that are still due.
  ~MaskThreads();

  // Whether the answer is expected soon.
  bool Order(MaskOrder order);

 private:
  const Delivery deliver_;
  FairThreads quick_;
  FairThreads slow_;
};

}  // namespace weft
