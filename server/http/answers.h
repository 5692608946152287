// How the routes that need the model answer, whatever their protocol: on the service's threads.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/http/call.h"
#include "server/json/writer.h"
#include "server/service/order.h"
#include "server/service/service.h"

namespace weft {

// A request that has found its route.
struct RoutedCall {
  absl::StatusOr<std::string> tenant;  // What its key came to.
  HttpRequest request;
  std::shared_ptr<HttpCall> call;
};

// A protocol's words for one generation request and its reply. It gets one call at a time.
class Translator {
 public:
  virtual ~Translator() = default;

  virtual absl::StatusOr<Order> Read(const std::string& body) = 0;

  // Comes before any chunk. The arguments outlast the last one. An error refuses the request.
  virtual absl::Status Begin(const Generator& /*generator*/,
                             std::span<const TokenIds> /*prompts*/) {
    return absl::OkStatus();
  }

  // The body of a reply that is not streamed.
  virtual std::string Whole(const Chunk& chunk) = 0;

  // The server-sent events for a chunk, and those that end a stream, well or not.
  virtual std::string Events(const Chunk& chunk) = 0;
  virtual std::string LastEvents(const absl::Status& status) = 0;

  // For an error that comes before a stream's first event.
  virtual HttpReply Refusal(const absl::Status& status) const = 0;
};

// A server-sent event that is named after the `type` in its data.
std::string NamedEvent(std::string_view type, const Json& data);

// `protocol` and `route` are literals, for the log and the metrics.
void StartGeneration(Service& service, std::string_view protocol, std::string_view route,
                     std::unique_ptr<Translator> translator, RoutedCall routed);

// For a request that needs the model, but generates nothing.
struct Query {
  std::function<absl::StatusOr<Json>(const Generator&, const std::string& body)> answer;
  std::function<HttpReply(const absl::Status&)> refuse;
  Intake& (Service::*threads)() = &Service::intake;
};

void StartQuery(Service& service, const Query& query, RoutedCall routed);

// The tokens that generation would be fed for the order's one input.
absl::StatusOr<TokenIds> TokensOf(const Generator& generator, const Order& order);

}  // namespace weft
