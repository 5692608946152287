// A constraint whose masks are hashes of all that it has accepted, so that a token too many or too
// few changes the reply.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/constraint/matcher.h"
#include "tests/runtime/engine/fake_model.h"

namespace weft {

class FakeMatcher final : public Matcher {
 public:
  struct Rule {
    int forced_tenths = 4;   // How often only one token may follow.
    size_t dead_end = 1000;  // After so many tokens, none may.
  };

  static MatcherSource Source(Rule rule) {
    return [rule] { return std::make_unique<FakeMatcher>(rule); };
  }

  explicit FakeMatcher(Rule rule) : rule_(rule) {}

  void FillMask(std::span<uint32_t> mask) override {
    std::ranges::fill(mask, 0);
    for (int token = 0; token < kFakeVocabulary; ++token) {
      if (Allows(token)) mask[token / 32] |= 1U << token % 32;
    }
  }

  bool Accept(int32_t token) override {
    if (!Allows(token)) return false;
    const uint64_t mixed = (states_.back() + token + 1) * 0x9E3779B97F4A7C15;
    states_.push_back(mixed ^ (mixed >> 31));
    return true;
  }

  void Rollback(int count) override { states_.resize(states_.size() - count); }

  std::vector<int32_t> ForcedTokens(int most) override {
    std::vector<int32_t> tokens;
    while (std::ssize(tokens) < most && is_forced()) {
      const int32_t token = favourite();
      if (!Accept(token)) break;
      tokens.push_back(token);
    }
    Rollback(static_cast<int>(tokens.size()));
    return tokens;
  }

 private:
  bool is_forced() const { return (states_.back() >> 52) % 10 < rule_.forced_tenths; }
  int32_t favourite() const { return static_cast<int32_t>(states_.back() % kFakeVocabulary); }

  bool Allows(int32_t token) const {
    if (states_.size() > rule_.dead_end) return false;
    return token == favourite() || (!is_forced() && (states_.back() >> token & 3) != 0);
  }

  Rule rule_;
  std::vector<uint64_t> states_ = {0x243F6A8885A308D3};
};

}  // namespace weft
