#include "server/kserve/infer.h"

#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/base/status.h"
#include "server/json/settings.h"
#include "server/json/writer.h"
#include "server/kserve/reply.h"
#include "server/kserve/request.h"
#include "server/kserve/signature.h"

namespace weft::kserve {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

// With this many requests unanswered or unread, a stream takes no more until one has ended.
constexpr size_t kMaxOpenRequests = 4096;

// The key is checked for each request, so that taking one away also stops a long-lived stream.
absl::StatusOr<Request> Read(const Security& security, const CallContext& context,
                             const ModelInferRequest& message) {
  WEFT_ASSIGN_OR_RETURN(std::string tenant,
                        security.Authenticate(Metadata(context, "authorization")));
  WEFT_ASSIGN_OR_RETURN(Request request, ParseRequest(message));
  request.generate.tenant = std::move(tenant);
  return request;
}

RequestHeader HeaderOf(std::string_view method, const CallContext& context,
                       const ModelInferRequest& message) {
  return {"kserve", method, message.id(), Metadata(context, "traceparent"), message.ByteSizeLong()};
}

// Gives what `exchange` is to start with.
absl::StatusOr<GenerateRequest> Prepare(absl::StatusOr<Request> request, Exchange& exchange) {
  WEFT_RETURN_IF_ERROR(request.status());
  if (request->timeout) exchange.SetTimeout(*request->timeout);
  return std::move(request->generate);
}

ModelInferResponse ResponseTo(const ModelInferRequest& message) {
  ModelInferResponse response;
  response.set_model_name(message.model_name());
  response.set_model_version(kModelVersion);
  response.set_id(message.id());
  return response;
}

absl::Status WithTensorNames(const absl::Status& status) {
  return {status.code(), ValidUtf8(WithFlatNames(status, "text_input"))};
}

class Infer final : public ExchangeReactor<grpc::ServerUnaryReactor> {
 public:
  Infer(Service& service, CallContext& context, const ModelInferRequest& message,
        ModelInferResponse& response)
      : ExchangeReactor(service, context, HeaderOf("ModelInfer", context, message),
                        ReplyMode::kWhole),
        response_(response) {
    response_ = ResponseTo(message);
  }

  grpc::ServerUnaryReactor* Answer(absl::StatusOr<Request> request) {
    if (request.ok() && (request->reply.stream || request->is_stop)) {
      request = absl::InvalidArgumentError("stream and stop need ModelStreamInfer");
    }
    if (request.ok()) formatter_.emplace(std::move(request->reply));
    return Start(Prepare(std::move(request), exchange()));
  }

  void Write(const Chunk& chunk) override {
    formatter_->AddOutputs(chunk, exchange().prompt_tokens(), response_);
    exchange().Written();
  }

  void Finish(const absl::Status& status) override {
    ExchangeReactor::Finish(WithTensorNames(status));
  }

 private:
  ModelInferResponse& response_;
  std::optional<ReplyFormatter> formatter_;
};

// Each request is an Exchange, and their replies take turns. The call finishes once no more
// requests will come and the last reply has left. Until then gRPC keeps this alive.
class StreamInfer final : public StreamReactor {
 public:
  StreamInfer(Service& service, const Security& security, CallContext& context)
      : service_(service),
        security_(security),
        context_(context),
        errors_end_stream_(absl::EqualsIgnoreCase(Metadata(context, "triton_grpc_error"), "true")) {
    StartRead(&incoming_);
  }

  void OnReadDone(bool ok) override {
    if (ok) Take(incoming_);
    std::unique_lock lock(mutex_);
    is_reading_ = false;
    has_read_all_ = !ok;
    Advance(lock);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    std::unique_lock lock(mutex_);
    const Output written = std::move(output_.front());
    output_.pop_front();
    is_writing_ = false;
    Advance(lock);
    if (written.is_awaited) written.exchange->Written();
  }

  void OnCancel() override { Fail(WhyCancelled(context_)); }

  void OnDone() override {
    {
      const std::lock_guard lock(mutex_);
    }  // Whoever called Finish has let go of it.
    delete this;
  }

 private:
  struct Part final : ReplyWriter {
    Part(StreamInfer& stream, const ModelInferRequest& message, const ReplyOptions& options)
        : stream(stream),
          blank(ResponseTo(message)),
          formatter(options),
          exchange(std::make_shared<Exchange>(
              stream.service_, HeaderOf("ModelStreamInfer", stream.context_, message),
              options.stream ? ReplyMode::kStream : ReplyMode::kWhole, *this)) {}

    ModelStreamInferResponse Response(bool is_final) const {
      ModelStreamInferResponse response;
      ModelInferResponse& inner = *response.mutable_infer_response() = blank;
      (*inner.mutable_parameters())["triton_final_response"].set_bool_param(is_final);
      return response;
    }

    void Write(const Chunk& chunk) override {
      has_sent_final = chunk.usage.has_value();
      ModelStreamInferResponse response = Response(has_sent_final);
      formatter.AddOutputs(chunk, exchange->prompt_tokens(), *response.mutable_infer_response());
      std::unique_lock lock(stream.mutex_);
      stream.output_.push_back({std::move(response), exchange, /*is_awaited=*/true});
      stream.Advance(lock);
    }

    void Abort(const absl::Status& reason) override { BreakOff(stream.context_, reason); }
    void Finish(const absl::Status& status) override { stream.End(*this, status); }

    StreamInfer& stream;
    const ModelInferResponse blank;
    ReplyFormatter formatter;
    const std::shared_ptr<Exchange> exchange;
    std::list<Part>::iterator place;
    bool has_sent_final = false;
  };

  struct Output {
    ModelStreamInferResponse response;
    std::shared_ptr<Exchange> exchange;  // A drain waits for it, so it stays until this has left.
    bool is_awaited = false;
  };

  void Take(const ModelInferRequest& message) {
    absl::StatusOr<Request> request = Read(security_, context_, message);
    if (request.ok() && request->is_stop) {
      return Cancel(absl::CancelledError("stopped by the client"), message.id());
    }
    std::unique_lock lock(mutex_);
    if (!failure_.ok()) return;
    Part& part =
        parts_.emplace_front(*this, message, request.ok() ? request->reply : ReplyOptions());
    part.place = parts_.begin();
    const std::shared_ptr<Exchange> exchange = part.exchange;
    lock.unlock();
    exchange->Start(Prepare(std::move(request), *exchange));
  }

  // Every request, or those with this id.
  void Cancel(const absl::Status& reason, const std::optional<std::string>& id = std::nullopt) {
    std::vector<std::shared_ptr<Exchange>> exchanges;
    std::unique_lock lock(mutex_);
    for (const Part& part : parts_) {
      if (!id || part.blank.id() == *id) exchanges.push_back(part.exchange);
    }
    lock.unlock();
    for (const auto& exchange : exchanges) exchange->Cancel(reason);
  }

  // Ends the whole stream. Something is always pending that will call Advance.
  void Fail(const absl::Status& status) {
    std::unique_lock lock(mutex_);
    if (!failure_.ok()) return;
    failure_ = status;
    lock.unlock();
    Cancel(WhyCancelled(context_));
  }

  void End(Part& part, const absl::Status& outcome) {
    const absl::Status status = WithTensorNames(outcome);
    // A request that the client stopped just ends.
    const bool is_error = !part.has_sent_final && !absl::IsCancelled(status);
    if (is_error && (errors_end_stream_ || absl::IsUnauthenticated(status))) Fail(status);
    std::unique_lock lock(mutex_);
    if (failure_.ok() && !part.has_sent_final) {
      ModelStreamInferResponse response = part.Response(/*is_final=*/true);
      if (is_error) response.set_error_message(std::string(status.message()));
      output_.push_back({std::move(response), part.exchange});
    }
    parts_.erase(part.place);
    Advance(lock);
  }

  // Starts whatever can start. It unlocks, and after that `this` may be gone.
  void Advance(std::unique_lock<std::mutex>& lock) {
    const bool wants_more = !has_read_all_ && failure_.ok();
    const bool has_room = parts_.size() + output_.size() < kMaxOpenRequests;
    const bool reads = wants_more && has_room && !std::exchange(is_reading_, true);
    const bool writes = !output_.empty() && !std::exchange(is_writing_, true);
    const bool finishes =
        !wants_more && parts_.empty() && output_.empty() && !std::exchange(has_finished_, true);
    // gRPC runs no reaction from within these, so they are safe under the lock.
    if (reads) StartRead(&incoming_);
    if (writes) StartWrite(&output_.front().response);
    if (finishes) Finish(Conclude(context_, failure_));
    lock.unlock();
  }

  Service& service_;
  const Security& security_;
  CallContext& context_;
  const bool errors_end_stream_;
  ModelInferRequest incoming_;

  std::mutex mutex_;
  std::list<Part> parts_;
  std::deque<Output> output_;  // The first is being written.
  bool is_reading_ = true;
  bool is_writing_ = false;
  bool has_read_all_ = false;
  bool has_finished_ = false;
  absl::Status failure_;
};

}  // namespace

grpc::ServerUnaryReactor* StartInfer(Service& service, const Security& security,
                                     CallContext& context, const ModelInferRequest& request,
                                     ModelInferResponse& response) {
  return (new Infer(service, context, request, response))->Answer(Read(security, context, request));
}

StreamReactor* StartStreamInfer(Service& service, const Security& security, CallContext& context) {
  return new StreamInfer(service, security, context);
}

}  // namespace weft::kserve
