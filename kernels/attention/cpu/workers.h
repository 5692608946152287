#pragma once

#include <weft/attention.h>

#include <cstdint>
#include <functional>

#include "kernels/attention/cpu/kernels.h"

namespace weft::attn {

// The kernels and the threads of one call.
class Workers {
 public:
  // Throws a Refusal.
  explicit Workers(const Cpu& cpu);

  const Kernels& kernels() const { return kernels_; }
  int threads() const { return threads_; }

  // Calls body(task, scratch) for each task in [0, tasks), starting them in that order. No other
  // call at the time has the same scratch memory.
  void ForEach(int64_t tasks, int64_t scratch_floats,
               const std::function<void(int64_t, float*)>& body) const;

 private:
  const Cpu& cpu_;
  const Kernels& kernels_;
  int threads_;
};

}  // namespace weft::attn
