// ModelInfer and ModelStreamInfer. Each reactor deletes itself when its call is done.
#pragma once

#include "inference/kserve.pb.h"
#include "server/grpc/call.h"
#include "server/security/security.h"

namespace weft::kserve {

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;

grpc::ServerUnaryReactor* StartInfer(Service& service, const Security& security,
                                     CallContext& context,
                                     const inference::ModelInferRequest& request,
                                     inference::ModelInferResponse& response);

StreamReactor* StartStreamInfer(Service& service, const Security& security, CallContext& context);

}  // namespace weft::kserve
