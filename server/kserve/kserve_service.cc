#include "server/kserve/kserve_service.h"

#include <string>

#include "inference/kserve.grpc.pb.h"
#include "runtime/base/status.h"
#include "server/kserve/infer.h"
#include "server/kserve/signature.h"

namespace weft::kserve {
namespace {

using grpc::ServerUnaryReactor;

constexpr char kPlatform[] = "weft";

void Describe(const TensorSpec& spec, int length,
              inference::ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(spec.name);
  tensor.set_datatype(spec.datatype);
  for (int axis = 0; axis < spec.rank; ++axis) tensor.add_shape(length);
}

template <typename Tensor>
Tensor& Configure(const TensorSpec& spec, int length, Tensor& tensor) {
  inference::DataType type{};
  // Only BYTES has another name here.
  if (!inference::DataType_Parse(std::string("TYPE_") + spec.datatype, &type)) {
    type = inference::TYPE_STRING;
  }
  tensor.set_name(spec.name);
  tensor.set_data_type(type);
  for (int axis = 0; axis < spec.rank; ++axis) tensor.add_dims(length);
  return tensor;
}

void Describe(const ModelInfo& info, inference::ModelMetadataResponse& response) {
  response.set_name(info.name);
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  for (const TensorSpec& spec : kInputs) Describe(spec, 1, *response.add_inputs());
  for (const TensorSpec& spec : kOutputs) Describe(spec, -1, *response.add_outputs());
  auto& properties = *response.mutable_properties();
  properties["fingerprint"] = info.fingerprint;
  properties["context_limit"] = std::to_string(info.context_limit);
}

void Describe(const ModelInfo& info, inference::ModelConfigResponse& response) {
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(info.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.mutable_model_transaction_policy()->set_decoupled(true);
  for (const TensorSpec& spec : kInputs) {
    Configure(spec, 1, *config.add_input()).set_optional(&spec != &kInputs[0]);
  }
  for (const TensorSpec& spec : kOutputs) Configure(spec, -1, *config.add_output());
}

void AddToIndex(const std::string& name, inference::RepositoryIndexResponse& response) {
  auto& model = *response.add_models();
  model.set_name(name);
  model.set_version(kModelVersion);
  model.set_state("READY");
}

// The first three methods are probes, and need no key.
class KServeService final : public inference::GRPCInferenceService::CallbackService {
 public:
  KServeService(weft::Service& service, const Security& security)
      : service_(service), security_(security) {}

  ServerUnaryReactor* ServerLive(CallContext* context, const inference::ServerLiveRequest*,
                                 inference::ServerLiveResponse* response) override {
    response->set_live(service_.liveness().ok());
    return FinishNow(*context, absl::OkStatus());
  }

  ServerUnaryReactor* ServerReady(CallContext* context, const inference::ServerReadyRequest*,
                                  inference::ServerReadyResponse* response) override {
    response->set_ready(service_.readiness().ok());
    return FinishNow(*context, absl::OkStatus());
  }

  ServerUnaryReactor* ModelReady(CallContext* context, const inference::ModelReadyRequest* request,
                                 inference::ModelReadyResponse* response) override {
    response->set_ready(Find(request->name(), request->version()).ok());
    return FinishNow(*context, absl::OkStatus());
  }

  ServerUnaryReactor* ServerMetadata(CallContext* context, const inference::ServerMetadataRequest*,
                                     inference::ServerMetadataResponse* response) override {
    response->set_name(kPlatform);
    response->set_version(Version());
    for (const char* name : {"model_configuration", "parameters", "schedule_policy"}) {
      response->add_extensions(name);
    }
    return FinishNow(*context, CheckKey(*context));
  }

  ServerUnaryReactor* ModelMetadata(CallContext* context,
                                    const inference::ModelMetadataRequest* request,
                                    inference::ModelMetadataResponse* response) override {
    return FinishNow(*context, Answer(*context, request->name(), request->version(), *response));
  }

  ServerUnaryReactor* ModelConfig(CallContext* context,
                                  const inference::ModelConfigRequest* request,
                                  inference::ModelConfigResponse* response) override {
    return FinishNow(*context, Answer(*context, request->name(), request->version(), *response));
  }

  ServerUnaryReactor* RepositoryIndex(CallContext* context,
                                      const inference::RepositoryIndexRequest*,
                                      inference::RepositoryIndexResponse* response) override {
    return FinishNow(*context, List(*context, *response));
  }

  ServerUnaryReactor* ModelInfer(CallContext* context, const inference::ModelInferRequest* request,
                                 inference::ModelInferResponse* response) override {
    return StartInfer(service_, security_, *context, *request, *response);
  }

  StreamReactor* ModelStreamInfer(CallContext* context) override {
    return StartStreamInfer(service_, security_, *context);
  }

 private:
  absl::Status CheckKey(const CallContext& context) const {
    return security_.Authenticate(Metadata(context, "authorization")).status();
  }

  absl::StatusOr<ModelInfo> Find(const std::string& name, const std::string& version) {
    WEFT_ASSIGN_OR_RETURN(const auto admission, service_.Admit());
    WEFT_ASSIGN_OR_RETURN(ModelInfo info, admission->generator().Describe(name));
    WEFT_RETURN_IF_ERROR(CheckVersion(version));
    return info;
  }

  absl::Status List(const CallContext& context, inference::RepositoryIndexResponse& response) {
    WEFT_RETURN_IF_ERROR(CheckKey(context));
    WEFT_ASSIGN_OR_RETURN(const auto admission, service_.Admit());
    const Generator& generator = admission->generator();
    AddToIndex(generator.info().name, response);
    for (const AdapterInfo& info : generator.adapters().List()) AddToIndex(info.name, response);
    return absl::OkStatus();
  }

  template <typename Response>
  absl::Status Answer(const CallContext& context, const std::string& name,
                      const std::string& version, Response& response) {
    WEFT_RETURN_IF_ERROR(CheckKey(context));
    WEFT_ASSIGN_OR_RETURN(const ModelInfo info, Find(name, version));
    Describe(info, response);
    return absl::OkStatus();
  }

  weft::Service& service_;
  const Security& security_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Service& service, const Security& security) {
  return std::make_unique<KServeService>(service, security);
}

}  // namespace weft::kserve
