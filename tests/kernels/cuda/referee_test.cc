// The referee, on made-up candidates.
#include "kernels/cuda/tuning/referee.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/buffer.h"
#include "kernels/cuda/tuning/probes.h"
#include "tests/gpusim/gpusim.h"

namespace weft::cuda {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class RefereeTest : public testing::Test {
 protected:
  static DeviceInfo StagedDevice() {
    gpusim::Reset({.launch_time = [](std::string_view, size_t) { return 10; }});
    return {};
  }

  // Takes as long as `launches` do, and leaves zeros but for the byte `odd_byte`, if given.
  Candidate Writes(std::string name, int launches, std::optional<int> odd_byte = {}, int bits = 0) {
    return {{std::move(name)}, [=, this] {
              for (int i = 0; i < launches; ++i) {
                context_.Launch(ScrambleKernel(), {dim3(1), dim3(kProbeThreads)}, out_.tensor());
              }
              auto* const bytes = static_cast<std::byte*>(out_.tensor().data);
              context_.Fill(bytes, 0, out_.bytes());
              if (odd_byte) context_.Fill(bytes + *odd_byte, bits, 1);
            }};
  }

  std::vector<std::string> Ranking(std::vector<Candidate> candidates) {
    const Race race{
        .subject = "a test", .result = out_.tensor(), .candidates = std::move(candidates)};
    std::vector<std::string> names;
    for (const Finisher& finisher : referee_.Run(race)) {
      names.push_back(race.candidates[finisher.candidate].names.back());
    }
    return names;
  }

  std::vector<std::string> warnings_;
  Context context_{StagedDevice(),
                   {.log_warning = [this](std::string_view line) { warnings_.emplace_back(line); },
                    .tuning = {.start_again = [](const std::string&) { FAIL(); }}}};
  Choices choices_{context_};
  Referee referee_{context_, choices_};
  DeviceBuffer out_{context_, DType::kF16, 3, 264};
};

TEST_F(RefereeTest, RanksByTimeAndKeepsTheOrderOfEquals) {
  EXPECT_THAT(
      Ranking({Writes("default", 2), Writes("slow", 3), Writes("level", 2), Writes("fast", 1)}),
      ElementsAre("fast", "default", "level", "slow"));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(RefereeTest, OneBitDropsACandidateForGood) {
  const int last_byte = static_cast<int>(out_.bytes()) - 1;
  EXPECT_THAT(Ranking({Writes("default", 3), Writes("lowest-bit", 1, 0, 0x01),
                       Writes("minus-zero", 1, last_byte, 0x80), Writes("right", 2)}),
              ElementsAre("right", "default"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("dropped the kernel lowest-bit at a test: its bits"),
                                     HasSubstr("minus-zero")));
  EXPECT_THAT(Ranking({Writes("default", 3), {{"lowest-bit", "more"}, [] { FAIL(); }}}),
              ElementsAre("default"));
}

TEST_F(RefereeTest, ACandidateCannotLiveOnTheDefaultsResult) {
  EXPECT_THAT(Ranking({Writes("default", 1), {{"idle"}, [] {}}}), ElementsAre("default"));
}

TEST_F(RefereeTest, EveryRoundIsCompared) {
  int runs = 0;
  const auto queue = [&] { Writes("", 1, 5, ++runs == 3 ? 1 : 0).queue(); };
  EXPECT_THAT(Ranking({Writes("default", 2), {{"racy"}, queue}}), ElementsAre("default"));
}

TEST_F(RefereeTest, AnUnsteadyDefaultEndsTheRace) {
  int runs = 0;
  const auto queue = [&] { Writes("", 1, 5, runs++).queue(); };
  EXPECT_THAT(Ranking({{{"default"}, queue}, Writes("other", 1)}), IsEmpty());
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("other bits from run to run")));
}

TEST_F(RefereeTest, ARefusedLaunchNeedsNoNewProcess) {
  const auto queue = [&] {
    context_.Launch(ScrambleKernel(), {dim3(1), dim3(2 * kProbeThreads)}, out_.tensor());
  };
  EXPECT_THAT(Ranking({Writes("default", 2), {{"large"}, queue}, Writes("fast", 1)}),
              ElementsAre("fast", "default"));
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("large"), HasSubstr("launching scramble"))));
  EXPECT_EQ(context_.failure(), std::nullopt);
}

}  // namespace
}  // namespace weft::cuda
