#include "server/http/framing.h"

#include <sstream>
#include <utility>

#include "boost/beast/core/buffers_to_string.hpp"
#include "boost/beast/http/chunk_encode.hpp"
#include "boost/beast/http/string_body.hpp"
#include "boost/beast/http/write.hpp"

namespace weft {
namespace {

namespace http = boost::beast::http;
using Response = http::response<http::string_body>;

template <typename MessageOrHeader>
std::string Serialize(const MessageOrHeader& message) {
  std::ostringstream bytes;
  bytes << message;
  return std::move(bytes).str();
}

Response WithHeaders(const HttpReply& reply, const Framing& framing) {
  Response response;
  response.result(reply.status);
  response.keep_alive(framing.keep_alive);
  response.set(http::field::content_type, std::string(reply.content_type));
  for (const auto& [name, value] : framing.headers) response.insert(name, value);
  for (const auto& [name, value] : reply.headers) response.insert(name, value);
  return response;
}

}  // namespace

std::string Framing::Continue() {
  Response response;
  response.result(http::status::continue_);
  return Serialize(response.base());
}

std::string Framing::Whole(HttpReply reply) const {
  Response response = WithHeaders(reply, *this);
  response.content_length(reply.body.size());
  response.body() = std::move(reply.body);
  return head_only ? Serialize(response.base()) : Serialize(response);
}

std::string Framing::StreamHead(const HttpReply& head) const {
  Response response = WithHeaders(head, *this);
  response.chunked(can_chunk);
  return Serialize(response.base());
}

std::string Framing::StreamPiece(std::string_view bytes, bool is_last) const {
  using boost::beast::buffers_to_string;
  if (!can_chunk) return std::string(bytes);
  std::string piece;
  if (!bytes.empty()) {  // An empty chunk would end the stream.
    piece = buffers_to_string(http::make_chunk(boost::asio::buffer(bytes.data(), bytes.size())));
  }
  if (is_last) piece += buffers_to_string(http::make_chunk_last());
  return piece;
}

}  // namespace weft
