#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/constraint/matcher.h"
#include "runtime/constraint/pattern.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Turns patterns into matchers over one model's tokens. Thread-safe.
class ConstraintCompiler {
 public:
  // Cheap: the tables are made when the first pattern comes. `tokenizer` outlives this.
  ConstraintCompiler(const Tokenizer& tokenizer, int vocabulary)
      : tokenizer_(tokenizer), vocabulary_(vocabulary) {}

  // `stop_tokens` end a reply, and there is at least one. An error is a FieldError, or else
  // the reason for which FairThreads has stopped the work.
  // Recent results are kept, but not shared between owners, who could tell from the time taken.
  absl::StatusOr<MatcherSource> Compile(const Pattern& pattern,
                                        std::span<const int32_t> stop_tokens,
                                        std::string_view owner = {}) const;

 private:
  struct State;

  const Tokenizer& tokenizer_;
  const int vocabulary_;
  mutable std::once_flag made_;
  mutable std::shared_ptr<State> state_;
};

}  // namespace weft
