#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/http/call.h"
#include "server/http/errors.h"
#include "server/http/framing.h"

namespace weft {

// Reads one request with Beast's parser, whose headers are slow to compile.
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

  // Once it is done, or after an error, when it gives as much as it had read.
  std::pair<HttpRequest, Framing> Take();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
