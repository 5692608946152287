#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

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
  absl::StatusOr<MatcherSource> Compile(const Pattern& pattern,
                                        std::span<const int32_t> stop_tokens) const;

  struct Tables;

 private:
  const Tokenizer& tokenizer_;
  const int vocabulary_;
  mutable std::once_flag made_;
  mutable std::shared_ptr<Tables> tables_;
};

}  // namespace weft
