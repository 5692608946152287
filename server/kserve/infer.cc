#include "server/kserve/infer.h"

#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "server/json/field_names.h"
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
// Nor with this many bytes of errors unread. Each repeats its request's id and model, however long.
constexpr size_t kMaxUnreadErrorBytes = 16 << 20;

absl::StatusOr<std::string> TenantOf(const Security& security, const CallContext& context) {
  return security.Authenticate(Metadata(context, "authorization"));
}

RequestHeader HeaderOf(std::string_view method, const CallContext& context,
                       const ModelInferRequest& message) {
  return {"kserve", method, message.id(), Metadata(context, "traceparent"), message.ByteSizeLong()};
}

ModelInferResponse ResponseTo(const ModelInferRequest& message) {
  ModelInferResponse response;
  response.set_model_name(message.model_name());
  response.set_model_version(kModelVersion);
  response.set_id(message.id());
  return response;
}

absl::Status WithTensorNames(const absl::Status& status) {
  const absl::Status renamed = WithProtocolNames(
      status, {.prompt = "text_input", .request_id = "id", .top_logprobs = "logprobs"});
  return {status.code(), ValidUtf8(std::string(renamed.message()))};
}

class Infer final : public ExchangeReactor<grpc::ServerUnaryReactor> {
 public:
  Infer(Service& service, CallContext& context, const ModelInferRequest& message,
        ModelInferResponse& response)
      : ExchangeReactor(service, context, HeaderOf("ModelInfer", context, message)),
        message_(message),
        max_choices_(service.options().max_queue),
        response_(response) {
    response_ = ResponseTo(message);
  }

  absl::StatusOr<Order> Read() {
    absl::StatusOr<Request> request = ParseRequest(message_, max_choices_);
    if (!request.ok()) return request.status();
    if (request->order.stream || request->is_stop) {
      return absl::InvalidArgumentError("stream and stop need ModelStreamInfer");
    }
    options_ = std::move(request->reply);
    return std::move(request->order);
  }

  absl::Status Begin(const Generator& /*generator*/, std::span<const TokenIds> prompts) override {
    formatter_.emplace(std::move(options_), prompts);
    return absl::OkStatus();
  }

  void Write(const Chunk& chunk) override {
    formatter_->AddOutputs(chunk, response_);
    exchange().Written();
  }

  void Finish(const absl::Status& status) override {
    ExchangeReactor::Finish(WithTensorNames(status));
  }

 private:
  const ModelInferRequest& message_;
  const int max_choices_;
  ModelInferResponse& response_;
  ReplyOptions options_;
  std::optional<ReplyFormatter> formatter_;
};

// Each request is an Exchange, and they form one group. The call finishes once no more requests
// will come and the last reply has left. Until then gRPC keeps this alive.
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
    unread_error_bytes_ -= written.error_bytes;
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
  struct Output {
    ModelStreamInferResponse response;
    std::shared_ptr<Exchange> exchange;  // A drain waits for it, so it stays until this has left.
    bool is_awaited = false;
    size_t error_bytes = 0;
  };

  struct Part final : ReplyWriter {
    Part(StreamInfer& stream, const ModelInferRequest& message, ReplyOptions options)
        : stream(stream),
          blank(ResponseTo(message)),
          options(std::move(options)),
          exchange(std::make_shared<Exchange>(
              stream.service_, HeaderOf("ModelStreamInfer", stream.context_, message), *this,
              stream.group_)) {}

    ModelStreamInferResponse Response(bool is_final) const {
      ModelStreamInferResponse response;
      ModelInferResponse& inner = *response.mutable_infer_response() = blank;
      (*inner.mutable_parameters())["triton_final_response"].set_bool_param(is_final);
      return response;
    }

    absl::Status Begin(const Generator& /*generator*/, std::span<const TokenIds> prompts) override {
      formatter.emplace(options, prompts);
      return absl::OkStatus();
    }

    // A client that asks whose choice a reply holds reads only its first row, so each choice then
    // gets a reply of its own.
    void Write(const Chunk& chunk) override {
      has_sent_final = chunk.usage.has_value();
      std::vector<Output> outputs(options.names_choices ? chunk.choices.size() : 1);
      for (size_t index = 0; index < outputs.size(); ++index) {
        const bool is_last = index + 1 == outputs.size();
        outputs[index] = {Response(is_last && has_sent_final), exchange, /*is_awaited=*/is_last};
        ModelInferResponse& response = *outputs[index].response.mutable_infer_response();
        if (options.names_choices) {
          formatter->AddOutputs(chunk.choices[index], response);
        } else {
          formatter->AddOutputs(chunk, response);
        }
      }
      std::unique_lock lock(stream.mutex_);
      for (Output& output : outputs) stream.output_.push_back(std::move(output));
      stream.Advance(lock);
    }

    void Abort(const absl::Status& reason) override { BreakOff(stream.context_, reason); }
    void Finish(const absl::Status& status) override { stream.End(*this, status); }

    StreamInfer& stream;
    const ModelInferResponse blank;
    const ReplyOptions options;
    std::optional<ReplyFormatter> formatter;
    const std::shared_ptr<Exchange> exchange;
    std::list<Part>::iterator place;
    bool has_sent_final = false;
  };

  void Take(const ModelInferRequest& message) {
    // For each request, so that taking a key away also stops a long-lived stream.
    const absl::StatusOr<std::string> tenant = TenantOf(security_, context_);
    absl::StatusOr<Request> request =
        tenant.ok() ? ParseRequest(message, service_.options().max_queue) : tenant.status();
    if (request.ok() && request->is_stop) {
      return Cancel(absl::CancelledError("stopped by the client"), message.id());
    }
    std::unique_lock lock(mutex_);
    if (!failure_.ok()) return;
    Part& part = parts_.emplace_front(*this, message,
                                      request.ok() ? std::move(request->reply) : ReplyOptions());
    part.place = parts_.begin();
    const std::shared_ptr<Exchange> exchange = part.exchange;
    lock.unlock();
    exchange->Start(tenant, [request = std::move(request)]() mutable -> absl::StatusOr<Order> {
      if (!request.ok()) return request.status();
      return std::move(request->order);
    });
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
      const size_t bytes = response.ByteSizeLong();
      unread_error_bytes_ += bytes;
      output_.push_back(
          {.response = std::move(response), .exchange = part.exchange, .error_bytes = bytes});
    }
    parts_.erase(part.place);
    Advance(lock);
  }

  // Starts whatever can start. It unlocks, and after that `this` may be gone.
  void Advance(std::unique_lock<std::mutex>& lock) {
    const bool wants_more = !has_read_all_ && failure_.ok();
    const bool has_room = parts_.size() + output_.size() < kMaxOpenRequests &&
                          unread_error_bytes_ < kMaxUnreadErrorBytes;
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
  const std::shared_ptr<ExchangeGroup> group_ = std::make_shared<ExchangeGroup>();
  ModelInferRequest incoming_;

  std::mutex mutex_;
  std::list<Part> parts_;
  std::deque<Output> output_;  // The first is being written.
  size_t unread_error_bytes_ = 0;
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
  auto* infer = new Infer(service, context, request, response);
  return infer->Start(TenantOf(security, context), [infer] { return infer->Read(); });
}

StreamReactor* StartStreamInfer(Service& service, const Security& security, CallContext& context) {
  return new StreamInfer(service, security, context);
}

}  // namespace weft::kserve
