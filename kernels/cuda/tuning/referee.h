// Times candidates against each other, and drops those that go wrong.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/tuning/choices.h"
#include "kernels/tensor.h"

namespace weft::cuda {

struct Candidate {
  // It does not run once any of these is dropped, and the last is blamed for what it does wrong.
  std::vector<std::string> names;
  std::function<void()> queue;
};

// One piece of work, and the ways to do it.
struct Race {
  std::string subject;           // For the log.
  std::vector<Tensor> operands;  // They are scrambled before each run, as is the result.
  Tensor result;
  std::function<void()> prepare = [] {};  // Also comes before each run, and is not timed.
  // The first is the default, whose bits the others must give. Its faults are the device's.
  std::vector<Candidate> candidates;
};

struct Finisher {
  size_t candidate = 0;
  float microseconds = 0;
};

class Referee {
 public:
  // The budget starts to run here.
  Referee(Context& context, Choices& choices);
  Referee(const Referee&) = delete;
  Referee& operator=(const Referee&) = delete;
  ~Referee();

  // The candidates that are not dropped, fastest first. None if the race could not be finished.
  std::vector<Finisher> Run(const Race& race);

  // False once the budget is spent or the device has failed.
  bool can_go_on() const;
  // By the GPU's clock, up to the end of the last run.
  double seconds() const { return seconds_; }

 private:
  struct Outcome {
    float microseconds = 0;
    uint64_t digest = 0;
  };

  // Nothing if the context has failed.
  std::optional<Outcome> RunOnce(const Race& race, const Candidate& candidate);
  void Record(cudaEvent_t event);
  float MillisecondsBetween(cudaEvent_t first, cudaEvent_t second);
  bool IsDropped(const Candidate& candidate) const;
  void Drop(const Race& race, const Candidate& candidate, const std::string& reason);
  void DropAfterFailure(const Race& race, const Candidate& candidate);

  Context& context_;
  Choices& choices_;
  Memory zeros_;
  Memory digest_;
  cudaEvent_t opened_ = nullptr;
  cudaEvent_t started_ = nullptr;
  cudaEvent_t stopped_ = nullptr;
  double seconds_ = 0;
};

// What a Referee allocates.
size_t RefereeBytes(const DeviceInfo& device);

}  // namespace weft::cuda
