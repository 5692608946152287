// Slow work delays no quicker work, and can always be stopped.
#include "runtime/constraint/fair_threads.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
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

TEST(FairThreadsTest, ACheapTaskGoesFirstButNotForEver) {
  FairThreads pool(kOneThread);
  std::string order;
  FairThreads::Task cheap = [&] {
    order += 'c';
    if (order.size() < 6) pool.Post(cheap, {}, kSlice * 0.3);
  };
  pool.Post([&] {
    pool.Post([&] { order += 'A'; }, {}, kSlice);
    pool.Post([&] { order += 'B'; }, {}, kForever);
    pool.Post(cheap, {}, kSlice * 0.3);
  });
  pool.Join();
  EXPECT_EQ(order, "cccABc");
}

TEST(FairThreadsTest, PastTheLimitForAllTasksEndInTheOrderInWhichTheyCame) {
  FairThreads::Options options = kOneThread;
  options.most_for_all = kSlice / 2;
  FairThreads pool(options);
  Signal oldest_may_end;
  std::mutex mutex;
  std::string order;
  for (const char name : {'a', 'b', 'c'}) {
    pool.Post([&, name] {
      while (!FairThreads::HasSteppedAside()) ASSERT_EQ(FairThreads::Yield(), absl::OkStatus());
      if (name == 'a') oldest_may_end.Await();
      EXPECT_EQ(Work(name == 'a' ? kSlice * 8 : kSlice), absl::OkStatus());
      const std::lock_guard lock(mutex);
      order += name;
    });
  }
  pool.Post([&] { oldest_may_end.Post(); });
  pool.Join();
  EXPECT_EQ(order, "abc");
}

TEST(FairThreadsTest, PastTheLimitForAllATaskWithinItsShareStillEnds) {
  FairThreads::Options options = kOneThread;
  options.most_for_all = kSlice * 100;
  options.most_aside = 2;
  FairThreads pool(options);
  pool.Post([&] {
    EXPECT_EQ(Work(options.most_for_all * 1.1), absl::OkStatus());
    pool.Post([&] {
      EXPECT_EQ(Work(kSlice * 2), absl::OkStatus());
      pool.Interrupt(absl::CancelledError());
    });
    EXPECT_EQ(Work(kForever), absl::CancelledError());
  });
  pool.Join();
}

TEST(FairThreadsTest, OneTaskTooManyAsideTakesThePlaceOfTheNewestPastItsShareOrFails) {
  using enum absl::StatusCode;
  for (const Seconds most_for_all : {kSlice, kForever}) {
    FairThreads::Options options = kOneThread;
    options.most_for_all = most_for_all;
    options.most_aside = 2;
    FairThreads pool(options);
    Signal stopped;
    std::vector<absl::StatusCode> codes(3);
    for (absl::StatusCode& code : codes) {
      pool.Post([&] {
        code = Work(kForever).code();
        stopped.Post();
      });
    }
    stopped.Await();
    pool.Interrupt(absl::CancelledError());
    pool.Join();
    std::vector expected(3, kCancelled);
    expected[most_for_all == kSlice ? 1 : 2] = kResourceExhausted;
    EXPECT_EQ(codes, expected);
  }
}

TEST(FairThreadsTest, ATaskThatStartsAfreshHasItsTimeAgain) {
  FairThreads::Options options = kOneThread;
  options.most_for_one = kSlice * 20;
  FairThreads pool(options);
  pool.Post([] {
    EXPECT_EQ(Work(kForever).code(), absl::StatusCode::kInvalidArgument);
    FairThreads::StartAfresh();
    EXPECT_EQ(FairThreads::Yield(), absl::OkStatus());
  });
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

TEST(FairThreadsTest, AMatcherSaysWhyItCanFollowAReplyNoFurther) {
  // Each letter keeps all of these rules open.
  std::string root = "root ::= r0";
  std::string rules;
  for (int rule = 0; rule < 500; ++rule) {
    absl::StrAppend(&root, " | r", rule);
    absl::StrAppend(&rules, "\nr", rule, " ::= [a-z]* \"", rule, "\"");
  }
  const Judge& judge = Judge::Shared();
  const MatcherSource source = judge.Compile({Pattern::Grammar{root + rules, "grammar"}}).value();
  FairThreads::Options options = kOneThread;
  options.slice = kForever;
  FairThreads pool(options);
  pool.Post([&] {
    const std::unique_ptr<Matcher> matcher = source();
    const int32_t letter = judge.Encode("a").front();
    int letters = 0;
    while (letters < 20000 && matcher->Accept(letter)) ++letters;
    EXPECT_EQ(FairThreads::Stopped(),
              InvalidField("constraint",
                           "is too ambiguous for a reply this long: following it takes over "
                           "8,388,608 parser states"));
  });
}

}  // namespace
}  // namespace weft
