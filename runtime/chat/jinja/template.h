#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/chat/jinja/syntax.h"
#include "runtime/chat/jinja/value.h"
#include "runtime/text/marked_text.h"

namespace weft::jinja {

// The part of Jinja that chat templates use, set up as transformers sets it up. Variables are data:
// nothing in them is ever evaluated. Every error is INVALID_ARGUMENT.
class Template {
 public:
  // Accepts a byte-order mark.
  static absl::StatusOr<Template> Compile(std::string_view source);

  // Thread-safe. `time`, in seconds since 1970, is what strftime_now sees.
  absl::StatusOr<MarkedText> Render(const Dict& variables, int64_t time) const;

 private:
  Node body_;
};

}  // namespace weft::jinja
