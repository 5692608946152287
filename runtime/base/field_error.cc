#include "runtime/base/field_error.h"

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"

namespace weft {
namespace {

// The payload is the reason's byte, followed by the field.
constexpr char kPayloadType[] = "weft/FieldError";

}  // namespace

std::optional<FieldError> FieldError::Of(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayloadType);
  if (!payload) return std::nullopt;
  const std::string bytes(*payload);
  return FieldError{.field = bytes.substr(1),
                    .problem = std::string(status.message().substr(bytes.size())),
                    .reason = static_cast<Reason>(bytes[0]),
                    .code = status.code()};
}

absl::Status FieldError::ToStatus() const {
  absl::Status status(code, field + " " + problem);
  status.SetPayload(kPayloadType, absl::Cord(static_cast<char>(reason) + field));
  return status;
}

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::CHexEscape(std::string(text.substr(0, kLongest))) +
         (text.size() > kLongest ? "..." : "");
}

std::string Quoted(std::string_view text) { return "\"" + Printable(text) + "\""; }

}  // namespace weft
