// Slow work delays no quicker work, and can always be stopped.
#include "runtime/constraint/fair_threads.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/runtime/constraint/judge.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

using Seconds = FairThreads::Seconds;

constexpr Seconds kSlice{0.001};
constexpr Seconds kForever{1e6};
constexpr FairThreads::Options kOneThread = {
    .threads_aside = 1, .slice = kSlice, .most_for_one = kForever, .most_for_all = kForever};

absl::Status Work(Seconds length) {
  const Seconds end = ThreadTime() + length;
  absl::Status status;
  while (status.ok() && ThreadTime() < end) status = FairThreads::Yield();
  return status;
}

TEST(FairThreadsTest, NoTaskWaitsForSlowerOnesToEnd) {
  FairThreads pool(kOneThread);
  std::vector<absl::Status> slow(12);
  for (absl::Status& status : slow) pool.Post([&status] { status = Work(kForever); });
  for (const Seconds length : {kSlice / 10, kSlice * 4}) {
    Signal done;
    pool.Post([&] {
      EXPECT_EQ(Work(length), absl::OkStatus());
      done.Post();
    });
    done.Await();
  }
  pool.Interrupt(absl::UnavailableError("closing"));
  pool.Join();
  EXPECT_THAT(slow, testing::Each(absl::UnavailableError("closing")));
}

TEST(FairThreadsTest, ATaskThatWaitsForItsTurnStillHearsAnObjection) {
  FairThreads::Options options = kOneThread;
  options.threads_aside = 0;
  FairThreads pool(options);
  std::atomic<bool> is_wanted = true;
  absl::Status status;
  pool.Post([&] { status = Work(kForever); },
            [&] { return is_wanted ? absl::OkStatus() : absl::CancelledError(); });
  // This runs only once the first has stepped aside.
  pool.Post([&] { is_wanted = false; });
  pool.Join();
  EXPECT_EQ(status, absl::CancelledError());
}

TEST(FairThreadsTest, PastTheLimitForAllTheSlowestIsStopped) {
  FairThreads::Options options = kOneThread;
  options.most_for_all = kSlice * 40;
  FairThreads pool(options);
  absl::Status slow;
  absl::Status quicker;
  pool.Post([&] { slow = Work(kForever); });
  pool.Post([&] { quicker = Work(kSlice * 4); });
  pool.Join();
  EXPECT_EQ(slow.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(quicker, absl::OkStatus());
}

std::string Properties(int count, const std::string& stem) {
  std::string text;
  for (int i = 0; i < count; ++i) absl::StrAppend(&text, i > 0 ? ",\"" : "\"", stem, i, "\":{}");
  return R"("properties":{)" + text + "}";
}

// Unstopped, each of these takes seconds or minutes.
TEST(FairThreadsTest, StopsAConstraintWhereverItsTimeGoes) {
  const Judge& judge = Judge::Shared();
  const std::string text(2000, 'a');
  const Pattern patterns[] = {
      SchemaPattern("{" + Properties(400, std::string(60, 'a')) +
                    R"(,"patternProperties":{"(a*)*(.{0,9}){0,50}b":{}}})"),
      SchemaPattern("{" + Properties(500, "p") +
                    R"(,"minProperties":250,"additionalProperties":false})"),
      {Pattern::Regex{"(((([a-z]{0,100}){0,100}){0,100}){0,100})!", "regex"}},
      {Pattern::Grammar{"root ::= s \"!\"\ns ::= s s | s s s | [a-z]", "grammar"}}};
  FairThreads::Options options = kOneThread;
  options.slice = kForever;
  options.most_for_one = Seconds(0.02);
  FairThreads pool(options);
  for (const Pattern& pattern : patterns) {
    pool.Post([&] {
      const Seconds began = ThreadTime();
      const absl::StatusOr<MatcherSource> source = judge.Compile(pattern);
      if (source.ok()) {
        const std::unique_ptr<Matcher> matcher = (*source)();
        for (const int32_t token : judge.Encode(text)) matcher->Accept(token);
        EXPECT_THAT(judge.Allowed(*matcher), testing::IsEmpty());
      } else {
        EXPECT_EQ(source.status(), FairThreads::Stopped());
      }
      EXPECT_THAT(std::string(FairThreads::Stopped().message()), testing::HasSubstr("over 0.02 s"));
      EXPECT_LT((ThreadTime() - began).count(), 1);
    });
  }
  pool.Join();
  // Nothing that was left half done has been kept.
  EXPECT_TRUE(judge.Accepts(*judge.Compile(patterns[3]), "abc!"));
}

}  // namespace
}  // namespace weft
