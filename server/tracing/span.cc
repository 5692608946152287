#include "server/tracing/span.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace weft {

std::optional<TraceParent> TraceParent::Parse(std::string_view header) {
  // The version, the trace, the span and the flags.
  constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  if (!header.starts_with("00") && header.find('-', kHeaderBytes) == kHeaderBytes) {
    header = header.substr(0, kHeaderBytes);
  }
  const auto fits = [](char c, char shape) {
    return shape == 'x' ? absl::ascii_isxdigit(c) : c == shape;
  };
  if (!std::ranges::equal(header, kShape, fits) || header.starts_with("ff")) return std::nullopt;
  const auto bytes = [header](size_t first, size_t digits) {
    return absl::HexStringToBytes(std::string(header.substr(first, digits)));
  };
  TraceParent parent = {bytes(3, 32), bytes(36, 16), (bytes(53, 2)[0] & 1) != 0};
  for (const std::string& id : {parent.trace_id, parent.span_id}) {
    if (id.find_first_not_of('\0') == std::string::npos) return std::nullopt;
  }
  return parent;
}

}  // namespace weft
