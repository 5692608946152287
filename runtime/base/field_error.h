// An error about one field of a request. The Status carries the field and the reason as data, so
// that each protocol can report them in its own terms without reading the message.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"

namespace weft {

// What a client may want to act on.
enum class Reason : char { kInvalidValue, kUnsupported, kContextLengthExceeded };

struct FieldError {
  // Gives nothing for a status that is about no field.
  static std::optional<FieldError> Of(const absl::Status& status);

  // Its message is the field, a space and the problem.
  absl::Status ToStatus() const;

  std::string field;    // "sampling.top_p"
  std::string problem;  // "is 2; it must be from 0 to 1"
  Reason reason = Reason::kInvalidValue;
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
};

inline absl::Status InvalidField(std::string field, std::string problem,
                                 Reason reason = Reason::kInvalidValue) {
  return FieldError{std::move(field), std::move(problem), reason}.ToStatus();
}

// Text from a request or a file, made fit for a one-line message: escaped and cut short.
std::string Printable(std::string_view text);
// The same, in quotes.
std::string Quoted(std::string_view text);

}  // namespace weft
