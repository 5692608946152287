#include "runtime/constraint/grammar_cache.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runtime/constraint/pattern_key.h"
#include "tests/runtime/constraint/judge.h"
#include "tests/support/signal.h"

namespace weft::constraint {
namespace {

struct FakeGrammar {
  size_t bytes() const { return size; }
  mutable size_t size = 0;
};
using Cache = GrammarCache<FakeGrammar>;

Cache::Result Compiled() { return std::make_shared<const FakeGrammar>(); }

// Asks for each letter of `keys`, and gives those that had to be compiled.
std::string Misses(Cache& cache, const std::string& keys) {
  std::string missed;
  for (const char key : keys) {
    EXPECT_TRUE(cache.Get({key}, [&] { return missed += key, Compiled(); }).ok());
  }
  return missed;
}

TEST(GrammarCacheTest, DropsTheGrammarThatWasAskedForLongestAgo) {
  Cache cache(2, 100);
  EXPECT_EQ(Misses(cache, "abacab"), "abcb");
}

TEST(GrammarCacheTest, DropsAGrammarThatGrowsTooLargeInUseAndNoOther) {
  Cache cache(10, 100);
  const auto growing = *cache.Get("a", Compiled);
  EXPECT_EQ(Misses(cache, "bca"), "bc");
  growing->size = 100;
  EXPECT_EQ(Misses(cache, "bca"), "a");
}

TEST(GrammarCacheTest, CallersShareOneCompilingButNotItsError) {
  for (const bool first_fails : {false, true}) {
    Cache cache(10, 100);
    Signal begun;
    Signal released;
    std::atomic<int> compilings = 0;
    const auto compile = [&]() -> Cache::Result {
      if (++compilings > 1) return Compiled();
      begun.Post();
      released.Await();
      return first_fails ? absl::CancelledError() : Compiled();
    };
    FairThreads pool({.threads = 2});
    pool.Post([&] { EXPECT_EQ(cache.Get("a", compile).ok(), !first_fails); });
    begun.Await();
    for (int caller = 0; caller < 2; ++caller) {
      pool.Post([&] { EXPECT_TRUE(cache.Get("a", compile).ok()); });
    }
    // This runs only once those that wait have left the pool's other thread to it.
    pool.Post([&] { released.Post(); });
    pool.Join();
    EXPECT_EQ(compilings, first_fails ? 2 : 1);
  }
}

TEST(GrammarCacheTest, AllThatDecidesAGrammarIsInItsKey) {
  using P = Pattern;
  const P a = {P::Text{"a"}};
  const std::vector<P> patterns = {a,
                                   {P::Text{"b"}},
                                   {P::Token{1}},
                                   {P::Token{2}},
                                   {P::FreeText{{"a", "b"}}},
                                   {P::FreeText{{"ab", ""}}},
                                   {P::Json{"a"}},
                                   {P::Json{"b"}},
                                   {P::Json{"a", P::Json::Style::kQwen}},
                                   {P::Json{.schema = "a", .strict = false}},
                                   {P::Regex{"a"}},
                                   {P::Regex{"b"}},
                                   {P::Grammar{"a"}},
                                   {P::Grammar{"b"}},
                                   {P::Sequence{{a, a}}},
                                   {P::Sequence{{P{P::Sequence{{a, a}}}}}},
                                   {P::Sequence{{P{P::Sequence{{a}}}, a}}},
                                   {P::OneOf{{a, a}}},
                                   {P::Repeat{{a, a}}},
                                   {P::Repeat{{a, a}, 0}}};
  std::set<std::string> keys = {PatternKey(a, std::vector{1}, ""), PatternKey(a, {}, "tenant")};
  for (const P& pattern : patterns) keys.insert(PatternKey(pattern, {}, ""));
  EXPECT_EQ(keys.size(), patterns.size() + 2);
}

TEST(GrammarCacheTest, TheCompilerKeepsAResultButNotAnInterruption) {
  std::string schema = R"({"enum":[0)";
  for (int value = 1; value < 1000; ++value) schema += "," + std::to_string(value);
  const Pattern pattern = SchemaPattern(schema + "]}");
  const Judge judge;
  // This stops any compiling at its first checkpoint.
  const auto compile_unwanted = [&] {
    absl::Status status;
    FairThreads pool({});
    pool.Post([&] { status = judge.Compile(pattern).status(); },
              [] { return absl::CancelledError(); });
    pool.Join();
    return status;
  };
  EXPECT_EQ(compile_unwanted(), absl::CancelledError());
  EXPECT_TRUE(judge.Accepts(judge.Compile(pattern).value(), "999"));
  EXPECT_EQ(compile_unwanted(), absl::OkStatus());
}

}  // namespace
}  // namespace weft::constraint
