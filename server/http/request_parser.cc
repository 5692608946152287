#include "server/http/request_parser.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "boost/beast/http/parser.hpp"
#include "boost/beast/http/string_body.hpp"
#include "server/service/request_record.h"

namespace weft {
namespace {

namespace http = boost::beast::http;

constexpr size_t kMaxHeaderBytes = 8 << 10;

std::string Text(boost::beast::string_view view) { return {view.data(), view.size()}; }

}  // namespace

struct RequestParser::State {
  http::request_parser<http::string_body> parser;
  size_t max_body_bytes = 0;
  bool expectation_taken = false;
};

RequestParser::RequestParser(size_t max_body_bytes) : state_(std::make_unique<State>()) {
  state_->max_body_bytes = max_body_bytes;
  state_->parser.header_limit(kMaxHeaderBytes);
  state_->parser.body_limit(max_body_bytes);
}

RequestParser::~RequestParser() = default;

std::optional<HttpError> RequestParser::Consume(std::string& input) {
  boost::system::error_code error;
  // Not in Beast's eager mode, where some releases lose the error of a body that is too long.
  while (!input.empty() && !done() && !error) {
    input.erase(0, state_->parser.put(boost::asio::buffer(input), error));
  }
  // Beast does not bound a chunk's header or the trailers.
  if (error == http::error::header_limit ||
      (error == http::error::need_more && input.size() > kMaxHeaderBytes)) {
    return HttpError{431,
                     absl::StrCat("the headers pass the limit of ", kMaxHeaderBytes, " bytes")};
  }
  if (error == http::error::body_limit) {
    return HttpError{
        413, absl::StrCat("the body passes the limit of ", state_->max_body_bytes, " bytes")};
  }
  if (!error || error == http::error::need_more) return std::nullopt;
  return HttpError{400, "this is not an HTTP/1.1 request: " + error.message()};
}

bool RequestParser::done() const { return state_->parser.is_done(); }

size_t RequestParser::body_bytes() const { return state_->parser.get().body().size(); }

bool RequestParser::TakeExpectation() {
  return state_->parser.is_header_done() && !std::exchange(state_->expectation_taken, true) &&
         absl::EqualsIgnoreCase(Text(state_->parser.get()[http::field::expect]), "100-continue");
}

std::pair<HttpRequest, Framing> RequestParser::Take() {
  http::request<http::string_body>& message = state_->parser.get();
  const std::string target = Text(message.target());
  // The parser lets no control character into a header, so each is safe to send back.
  std::string id = Text(message["x-request-id"]);
  if (id.empty()) id = MakeRequestId();
  std::string authorization = Text(message[http::field::authorization]);
  const std::string key = Text(message["x-api-key"]);
  if (authorization.empty() && !key.empty()) authorization = "Bearer " + key;
  const bool is_current = message.version() >= 11;
  return {{.method = Text(message.method_string()),
           .path = target.substr(0, target.find('?')),
           .id = id,
           .authorization = std::move(authorization),
           .traceparent = Text(message["traceparent"]),
           .host = Text(message[http::field::host]),
           .origin = Text(message[http::field::origin]),
           .preflight_headers = Text(message[http::field::access_control_request_headers]),
           .body = std::move(message.body())},
          {.headers = {{"x-request-id", id}},
           .keep_alive = done() && is_current && message.keep_alive(),
           .can_chunk = is_current,
           .head_only = message.method() == http::verb::head}};
}

}  // namespace weft
