// HTTP/1.1's bytes, with no sockets: Beast's parser one way, and a reply's framing the other.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/call.h"
#include "server/http/errors.h"

namespace weft {

// What a request decides about the form of its reply.
struct Framing {
  std::string request_id;
  bool keep_alive = false;
  bool can_chunk = true;  // HTTP/1.0 cannot, and ends a stream by closing.
  bool head_only = false;

  std::string Whole(const HttpReply& reply) const;
  std::string StreamHead(const HttpReply& head) const;
  std::string StreamPiece(std::string_view bytes, bool is_last) const;
};

// Reads one request.
class RequestParser {
 public:
  explicit RequestParser(size_t max_body_bytes);
  ~RequestParser();

  // Removes what it can use from the front of `input`. An error ends the connection.
  std::optional<HttpError> Consume(std::string& input);

  bool done() const;
  size_t body_bytes() const;
  // True once, if the client waits for leave to send its body.
  bool TakeExpectation();

  // Once it is done.
  std::pair<HttpRequest, Framing> Take();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
