#pragma once

#include <string>
#include <string_view>

#include "server/http/call.h"

namespace weft {

// What a request decides about the form of its reply. Beast's serializer makes the bytes.
struct Framing {
  HttpHeaders headers;  // Added to the reply's own.
  bool keep_alive = false;
  bool can_chunk = true;  // HTTP/1.0 cannot, and ends a stream by closing.
  bool head_only = false;

  // Leave to send a body, for a client that waits for it.
  static std::string Continue();

  std::string Whole(HttpReply reply) const;
  std::string StreamHead(const HttpReply& head) const;
  std::string StreamPiece(std::string_view bytes, bool is_last) const;
};

}  // namespace weft
