#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace weft::bpe {

// A compiled pattern. Copies share it, and any number of threads may match at once.
class Regex {
 public:
  // `pattern` is written for Oniguruma, as those in tokenizer.json are.
  static absl::StatusOr<Regex> Compile(std::string_view pattern);
  static absl::StatusOr<Regex> Literal(std::string_view text);

  // Calls `visit(begin, end)` for each match in `text`, which must be valid UTF-8. Fails if the
  // pattern backtracks without bound.
  absl::Status ForEachMatch(std::string_view text,
                            absl::FunctionRef<void(size_t, size_t)> visit) const;

 private:
  static absl::StatusOr<Regex> Compile(std::string_view pattern, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace weft::bpe
