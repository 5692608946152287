// What the gRPC services share: a call's metadata, its status, and its tie to an Exchange.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "server/service/exchange.h"

namespace weft {

using CallContext = grpc::CallbackServerContext;

// Empty if the client did not send it.
std::string Metadata(const CallContext& context, const char* key);

// The status to finish with. A refusal for load also tells the client when to come back.
grpc::Status Conclude(CallContext& context, const absl::Status& status);

// Ends the call at once. TryCancel does the same, but always tells the client CANCELLED.
void BreakOff(CallContext& context, const absl::Status& reason);

// For a call that gRPC says is cancelled.
absl::Status WhyCancelled(const CallContext& context);

grpc::ServerUnaryReactor* FinishNow(CallContext& context, const absl::Status& status);

// A call that is one Exchange. gRPC ends its life with OnDone, which comes after Finish and after
// every other reaction.
template <typename Reactor>
class ExchangeReactor : public Reactor, public ReplyWriter {
 public:
  ExchangeReactor(Service& service, CallContext& context, RequestHeader header)
      : context_(context),
        exchange_(std::make_shared<Exchange>(service, std::move(header), *this)) {}

  // Apart from the constructor, since other threads call back at once.
  Reactor* Start(const absl::StatusOr<std::string>& tenant, Exchange::OrderReader read) {
    exchange_->Start(tenant, std::move(read));
    return this;
  }

  void Abort(const absl::Status& reason) final { BreakOff(context_, reason); }
  void Finish(const absl::Status& status) override { Reactor::Finish(Conclude(context_, status)); }
  void OnCancel() final { exchange_->Cancel(WhyCancelled(context_)); }
  void OnDone() final { delete this; }

 protected:
  Exchange& exchange() const { return *exchange_; }

 private:
  CallContext& context_;
  const std::shared_ptr<Exchange> exchange_;
};

}  // namespace weft
