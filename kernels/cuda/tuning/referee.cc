#include "kernels/cuda/tuning/referee.h"

#include <algorithm>
#include <limits>

#include "kernels/cuda/tuning/probes.h"

namespace weft::cuda {
namespace {

// A candidate's best round counts, since the first may load its code. Those that are far behind
// after the second sit out the third.
constexpr int kRounds = 3;
constexpr float kFarBehind = 1.2f;

constexpr size_t kSweepBlockBytes = kProbeThreads * sizeof(SweepParams::Sector);
constexpr float kNever = std::numeric_limits<float>::infinity();

LaunchShape BlockForEachRow(const Tensor& tensor) {
  return {dim3(tensor.rows), dim3(kProbeThreads)};
}

}  // namespace

// L2 does not evict strictly by age, so a sweep of its own size would leave some of it.
size_t RefereeBytes(const DeviceInfo& device) {
  return RoundUp(2 * device.l2_bytes + 1, kSweepBlockBytes);
}

Referee::Referee(Context& context, Choices& choices)
    : context_(context),
      choices_(choices),
      zeros_(Memory::Zeroed(context, RefereeBytes(context.device()), "tuning")),
      digest_(Memory::OnDevice(context, sizeof(uint64_t), "tuning")) {
  for (cudaEvent_t* event : {&opened_, &started_, &stopped_}) {
    if (context.ok()) context.Check(cudaEventCreate(event), "creating an event");
  }
  Record(opened_);
}

Referee::~Referee() {
  for (cudaEvent_t event : {opened_, started_, stopped_}) {
    if (event != nullptr) context_.Check(cudaEventDestroy(event), "destroying an event");
  }
}

bool Referee::can_go_on() const {
  return context_.ok() && seconds_ < context_.tuning().budget.count();
}

std::vector<Finisher> Referee::Run(const Race& race) {
  const std::vector<Candidate>& candidates = race.candidates;
  std::vector<float> times(candidates.size(), kNever);
  std::optional<uint64_t> expected;
  for (int round = 0; round < kRounds; ++round) {
    const float slowest = round < 2 ? kNever : kFarBehind * std::ranges::min(times);
    for (size_t i = 0; i < candidates.size(); ++i) {
      const bool is_default = i == 0;
      if (expected && (IsDropped(candidates[i]) || times[i] > slowest)) continue;
      if (!can_go_on()) return {};
      const std::optional<Outcome> outcome = RunOnce(race, candidates[i]);
      if (!outcome) {
        if (is_default) return {};
        DropAfterFailure(race, candidates[i]);
      } else if (outcome->digest == expected.value_or(outcome->digest)) {
        expected = outcome->digest;
        times[i] = std::min(times[i], outcome->microseconds);
      } else if (is_default) {
        context_.LogWarning("the default kernel for " + race.subject +
                            " gives other bits from run to run, so nothing is compared with it");
        return {};
      } else {
        Drop(race, candidates[i], "its bits differ from the default kernel's");
      }
    }
  }

  std::vector<Finisher> finishers;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!IsDropped(candidates[i])) finishers.push_back({i, times[i]});
  }
  std::ranges::stable_sort(finishers, {}, &Finisher::microseconds);
  return finishers;
}

std::optional<Referee::Outcome> Referee::RunOnce(const Race& race, const Candidate& candidate) {
  race.prepare();
  for (const Tensor& operand : race.operands) {
    context_.Launch(ScrambleKernel(), BlockForEachRow(operand), operand);
  }
  context_.Launch(ScrambleKernel(), BlockForEachRow(race.result), race.result);
  context_.Fill(digest_.as<void>(), 0, digest_.bytes());
  // A step finds no weights in L2. The sweep also gives the host a head start, so that the
  // candidate's launches wait in the queue as they would in a graph.
  context_.Launch(SweepKernel(), {dim3(zeros_.bytes() / kSweepBlockBytes), dim3(kProbeThreads)},
                  {zeros_.as<SweepParams::Sector>()});
  Record(started_);
  candidate.queue();
  Record(stopped_);
  if (!context_.AwaitOrGiveUp(stopped_, context_.tuning().patience)) return std::nullopt;

  Outcome outcome{.microseconds = 1000 * MillisecondsBetween(started_, stopped_)};
  seconds_ = MillisecondsBetween(opened_, stopped_) / 1000;
  context_.Launch(DigestKernel(), BlockForEachRow(race.result),
                  {race.result, digest_.as<uint64_t>()});
  context_.CopyToHost(&outcome.digest, digest_.as<void>(), digest_.bytes());
  return context_.ok() ? std::optional(outcome) : std::nullopt;
}

void Referee::Record(cudaEvent_t event) {
  if (context_.ok()) context_.Check(cudaEventRecord(event, context_.stream()), "timing kernels");
}

float Referee::MillisecondsBetween(cudaEvent_t first, cudaEvent_t second) {
  float milliseconds = 0;
  context_.Check(cudaEventElapsedTime(&milliseconds, first, second), "timing kernels");
  return milliseconds;
}

bool Referee::IsDropped(const Candidate& candidate) const {
  return std::ranges::any_of(candidate.names,
                             [this](const std::string& name) { return choices_.IsDropped(name); });
}

void Referee::Drop(const Race& race, const Candidate& candidate, const std::string& reason) {
  context_.LogWarning("dropped the kernel " + candidate.names.back() + " at " + race.subject +
                      ": " + reason);
  choices_.Drop(candidate.names.back());
}

// A launch that the driver refused has done no harm. After a fault, CUDA works again only in a new
// process, and nothing but the end of its process stops a kernel that hangs.
void Referee::DropAfterFailure(const Race& race, const Candidate& candidate) {
  Drop(race, candidate, *context_.failure());
  if (!context_.Recover()) context_.tuning().start_again(candidate.names.back());
}

}  // namespace weft::cuda
