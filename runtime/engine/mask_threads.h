#pragma once

#include <functional>

#include "runtime/constraint/fair_threads.h"
#include "runtime/engine/guide.h"

namespace weft {

// Answers mask orders away from the engine's thread. A guide that is often slow moves to a second
// lane, whose few threads yield the processor to all others. In either lane, a guide waits the
// less, the less its last answer cost. An answer is given up once its sequence has ended.
// Thread-safe.
class MaskThreads {
 public:
  using Delivery = std::function<void(SequenceId, Guidance)>;

  // `deliver` is called on one of the threads.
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
