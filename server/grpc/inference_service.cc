#include "server/grpc/inference_service.h"

#include <chrono>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "grpc/grpc.h"
#include "runtime/base/status.h"
#include "server/grpc/convert.h"
#include "server/service/exchange.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

using Context = grpc::CallbackServerContext;

// Abseil's codes are gRPC's. The message travels in a header, where a byte may take three, and
// clients drop a call whose headers pass 8 KB.
grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 2000;
  std::string message(status.message());
  if (message.size() > kMaxMessageBytes) {
    size_t end = kMaxMessageBytes;
    while (end > 0 && (message[end] & 0xC0) == 0x80) --end;  // Not inside a character.
    message.replace(end, std::string::npos, "...");
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

// Gives the status to finish with. A refusal for load also tells the client when to come back, at
// random, so that those refused together do not return together.
grpc::Status Conclude(Context& context, const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) {
    thread_local std::minstd_rand random(std::random_device{}());
    const int milliseconds = std::uniform_int_distribution(500, 1500)(random);
    context.AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(milliseconds));
  }
  return ToGrpc(status);
}

std::string Metadata(const Context& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return "";
  return {entry->second.data(), entry->second.size()};
}

// What the unary and the streaming call share. gRPC ends its life with OnDone, which comes after
// Finish and after every other reaction.
template <typename Reactor>
class GenerateReactor : public Reactor, public ReplyWriter {
 public:
  GenerateReactor(Service& service, Context& context, const v1::GenerateRequest& request,
                  std::string_view method, ReplyMode mode)
      : context_(context),
        exchange_(std::make_shared<Exchange>(
            service,
            RequestHeader{"grpc", method, request.request_id(), Metadata(context, "traceparent"),
                          request.ByteSizeLong()},
            mode, *this)) {}

  // Apart from the constructor, since other threads call back at once.
  Reactor* Start(absl::StatusOr<GenerateRequest> request) {
    exchange_->Start(std::move(request));
    return this;
  }

  // TryCancel does the same, but always tells the client CANCELLED.
  void Abort(const absl::Status& reason) final {
    grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(reason.code()),
                                 std::string(reason.message()).c_str(), nullptr);
  }

  void Finish(const absl::Status& status) final { Reactor::Finish(Conclude(context_, status)); }

  void OnCancel() final {
    // A client hangs up at its own deadline, a little before the copy that it sent us.
    constexpr auto kSlack = std::chrono::milliseconds(50);
    const bool expired = std::chrono::system_clock::now() + kSlack >= context_.deadline();
    exchange_->Cancel(expired ? absl::DeadlineExceededError("the deadline has passed")
                              : absl::CancelledError("the call was cancelled"));
  }

  void OnDone() final { delete this; }

 protected:
  void Fill(const Chunk& chunk, v1::GenerateResponse& response) const {
    response.Clear();
    response.set_request_id(exchange_->id());
    ToProto(chunk, response);
  }

  void Written() { exchange_->Written(); }

 private:
  Context& context_;
  const std::shared_ptr<Exchange> exchange_;
};

class UnaryReactor final : public GenerateReactor<grpc::ServerUnaryReactor> {
 public:
  UnaryReactor(Service& service, Context& context, const v1::GenerateRequest& request,
               v1::GenerateResponse& response)
      : GenerateReactor(service, context, request, "Generate", ReplyMode::kWhole),
        response_(response) {}

  void Write(const Chunk& chunk) override {
    Fill(chunk, response_);
    Written();
  }

 private:
  v1::GenerateResponse& response_;
};

class StreamReactor final : public GenerateReactor<grpc::ServerWriteReactor<v1::GenerateResponse>> {
 public:
  StreamReactor(Service& service, Context& context, const v1::GenerateRequest& request)
      : GenerateReactor(service, context, request, "GenerateStream", ReplyMode::kStream) {}

  void Write(const Chunk& chunk) override {
    Fill(chunk, response_);
    StartWrite(&response_);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    Written();
  }

 private:
  v1::GenerateResponse response_;
};

class InferenceService final : public v1::InferenceService::CallbackService {
 public:
  InferenceService(weft::Service& service, const Security& security)
      : service_(service), security_(security) {}

  grpc::ServerUnaryReactor* Generate(Context* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return (new UnaryReactor(service_, *context, *request, *response))
        ->Start(Read(*context, *request));
  }

  grpc::ServerWriteReactor<v1::GenerateResponse>* GenerateStream(
      Context* context, const v1::GenerateRequest* request) override {
    return (new StreamReactor(service_, *context, *request))->Start(Read(*context, *request));
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return Answer(*context, *request, [=](const Generator& generator) -> absl::Status {
      std::optional<int64_t> template_time;
      if (request->has_template_time()) template_time = request->template_time();
      WEFT_ASSIGN_OR_RETURN(const Input input, InputOf(*request));
      WEFT_ASSIGN_OR_RETURN(const TokenIds ids, generator.Tokenize(input, template_time));
      response->mutable_token_ids()->Add(ids.begin(), ids.end());
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override {
    return Answer(*context, *request, [=](const Generator& generator) -> absl::Status {
      const TokenIds ids(request->token_ids().begin(), request->token_ids().end());
      WEFT_ASSIGN_OR_RETURN(*response->mutable_text(),
                            generator.Detokenize(ids, request->skip_special_tokens()));
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* GetModel(Context* context, const v1::GetModelRequest* request,
                                     v1::GetModelResponse* response) override {
    const auto admission = Admit(*context, request->model());
    if (admission.ok()) ToProto((*admission)->generator().info(), *response);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(ToGrpc(admission.status()));
    return reactor;
  }

 private:
  absl::StatusOr<std::string> TenantOf(const Context& context) const {
    return security_.Authenticate(Metadata(context, "authorization"));
  }

  absl::StatusOr<GenerateRequest> Read(const Context& context,
                                       const v1::GenerateRequest& message) const {
    WEFT_ASSIGN_OR_RETURN(std::string tenant, TenantOf(context));
    WEFT_ASSIGN_OR_RETURN(GenerateRequest request, FromProto(message));
    request.tenant = std::move(tenant);
    return request;
  }

  absl::StatusOr<std::shared_ptr<const weft::Service::Admission>> Admit(const Context& context,
                                                                        const std::string& model) {
    WEFT_ASSIGN_OR_RETURN(auto admission, service_.Admit());
    WEFT_RETURN_IF_ERROR(TenantOf(context).status());
    WEFT_RETURN_IF_ERROR(admission->generator().CheckModelName(model));
    return admission;
  }

  // Runs `work` on an intake thread. gRPC keeps the call's messages alive until Finish.
  template <typename Request>
  grpc::ServerUnaryReactor* Answer(Context& context, const Request& request,
                                   const std::function<absl::Status(const Generator&)>& work) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const auto admission = Admit(context, request.model());
    absl::Status status = admission.status();
    if (status.ok()) {
      status = service_.intake().Post(
          request.ByteSizeLong(), [&context, reactor, admitted = *admission, work] {
            reactor->Finish(context.IsCancelled() ? grpc::Status::CANCELLED
                                                  : ToGrpc(work(admitted->generator())));
          });
    }
    if (!status.ok()) reactor->Finish(Conclude(context, status));
    return reactor;
  }

  weft::Service& service_;
  const Security& security_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(Service& service, const Security& security) {
  return std::make_unique<InferenceService>(service, security);
}

}  // namespace weft
