#include "server/grpc/inference_service.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/base/status.h"
#include "server/grpc/call.h"
#include "server/grpc/convert.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

RequestHeader HeaderOf(std::string_view method, const CallContext& context,
                       const v1::GenerateRequest& request) {
  return {"grpc", method, request.request_id(), Metadata(context, "traceparent"),
          request.ByteSizeLong()};
}

// gRPC keeps the call's message alive until Finish.
Exchange::OrderReader ReaderOf(const v1::GenerateRequest& message, bool stream) {
  return [&message, stream]() -> absl::StatusOr<Order> {
    WEFT_ASSIGN_OR_RETURN(GenerateRequest request, FromProto(message));
    return Order{std::move(request), stream};
  };
}

void Fill(const Exchange& exchange, const Chunk& chunk, v1::GenerateResponse& response) {
  response.Clear();
  response.set_request_id(exchange.id());
  ToProto(chunk, response);
}

class UnaryReactor final : public ExchangeReactor<grpc::ServerUnaryReactor> {
 public:
  UnaryReactor(Service& service, CallContext& context, const v1::GenerateRequest& request,
               v1::GenerateResponse& response)
      : ExchangeReactor(service, context, HeaderOf("Generate", context, request)),
        response_(response) {}

  void Write(const Chunk& chunk) override {
    Fill(exchange(), chunk, response_);
    exchange().Written();
  }

 private:
  v1::GenerateResponse& response_;
};

class StreamReactor final : public ExchangeReactor<grpc::ServerWriteReactor<v1::GenerateResponse>> {
 public:
  StreamReactor(Service& service, CallContext& context, const v1::GenerateRequest& request)
      : ExchangeReactor(service, context, HeaderOf("GenerateStream", context, request)) {}

  void Write(const Chunk& chunk) override {
    Fill(exchange(), chunk, response_);
    StartWrite(&response_);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    exchange().Written();
  }

 private:
  v1::GenerateResponse response_;
};

class InferenceService final : public v1::InferenceService::CallbackService {
 public:
  InferenceService(weft::Service& service, const Security& security)
      : service_(service), security_(security) {}

  grpc::ServerUnaryReactor* Generate(CallContext* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return (new UnaryReactor(service_, *context, *request, *response))
        ->Start(TenantOf(*context), ReaderOf(*request, /*stream=*/false));
  }

  grpc::ServerWriteReactor<v1::GenerateResponse>* GenerateStream(
      CallContext* context, const v1::GenerateRequest* request) override {
    return (new StreamReactor(service_, *context, *request))
        ->Start(TenantOf(*context), ReaderOf(*request, /*stream=*/true));
  }

  grpc::ServerUnaryReactor* Tokenize(CallContext* context, const v1::TokenizeRequest* request,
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

  grpc::ServerUnaryReactor* Detokenize(CallContext* context, const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override {
    return Answer(*context, *request, [=](const Generator& generator) -> absl::Status {
      const TokenIds ids(request->token_ids().begin(), request->token_ids().end());
      WEFT_ASSIGN_OR_RETURN(*response->mutable_text(),
                            generator.Detokenize(ids, request->skip_special_tokens()));
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* GetModel(CallContext* context, const v1::GetModelRequest* request,
                                     v1::GetModelResponse* response) override {
    return FinishNow(*context, Describe(*context, request->model(), *response));
  }

  grpc::ServerUnaryReactor* LoadAdapter(CallContext* context, const v1::LoadAdapterRequest* request,
                                        v1::LoadAdapterResponse* response) override {
    const auto load = [=](const Generator& generator) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(
          const AdapterInfo info,
          generator.adapters().Load(request->name(), request->path(), request->replace()));
      ToProto(info, *response->mutable_adapter());
      return absl::OkStatus();
    };
    return AnswerOn(service_.adapter_changes(), *context, "", request->ByteSizeLong(), load);
  }

  grpc::ServerUnaryReactor* UnloadAdapter(CallContext* context,
                                          const v1::UnloadAdapterRequest* request,
                                          v1::UnloadAdapterResponse* /*response*/) override {
    const auto unload = [=](const Generator& generator) {
      return generator.adapters().Unload(request->name());
    };
    return AnswerOn(service_.adapter_changes(), *context, "", request->ByteSizeLong(), unload);
  }

 private:
  using Work = std::function<absl::Status(const Generator&)>;

  absl::StatusOr<std::string> TenantOf(const CallContext& context) const {
    return security_.Authenticate(Metadata(context, "authorization"));
  }

  absl::StatusOr<std::shared_ptr<const weft::Service::Admission>> Admit(const CallContext& context,
                                                                        const std::string& model) {
    WEFT_ASSIGN_OR_RETURN(auto admission, service_.Admit());
    WEFT_RETURN_IF_ERROR(TenantOf(context).status());
    WEFT_RETURN_IF_ERROR(admission->generator().CheckModelName(model));
    return admission;
  }

  absl::Status Describe(const CallContext& context, const std::string& model,
                        v1::GetModelResponse& response) {
    WEFT_ASSIGN_OR_RETURN(const auto admission, Admit(context, model));
    WEFT_ASSIGN_OR_RETURN(const ModelInfo info, admission->generator().Describe(model));
    ToProto(info, response);
    for (const AdapterInfo& adapter : admission->generator().adapters().List()) {
      ToProto(adapter, *response.add_adapters());
    }
    return absl::OkStatus();
  }

  template <typename Request>
  grpc::ServerUnaryReactor* Answer(CallContext& context, const Request& request, const Work& work) {
    return AnswerOn(service_.intake(), context, request.model(), request.ByteSizeLong(), work);
  }

  // Runs `work` on one of those threads. gRPC keeps the call's messages alive until Finish.
  grpc::ServerUnaryReactor* AnswerOn(Intake& threads, CallContext& context,
                                     const std::string& model, size_t bytes, const Work& work) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const auto admission = Admit(context, model);
    absl::Status status = admission.status();
    if (status.ok()) {
      status = threads.Post(bytes, [&context, reactor, admitted = *admission, work] {
        reactor->Finish(context.IsCancelled() ? grpc::Status::CANCELLED
                                              : Conclude(context, work(admitted->generator())));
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
