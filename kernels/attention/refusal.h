#pragma once

#include <weft/attention.h>

#include <sstream>
#include <string>

namespace weft::attn {

// Thrown inside the library, and turned into a Status before it leaves.
struct Refusal {
  Status::Code code;
  std::string message;
};

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Refusal{Status::Code::kInvalidArgument, message.str()};
}

}  // namespace weft::attn
