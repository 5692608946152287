#pragma once

#include <memory>

#include "server/security/security.h"
#include "server/service/service.h"

namespace grpc {
class Service;
}

namespace weft {

// weft.v1.InferenceService.
std::unique_ptr<grpc::Service> MakeInferenceService(Service& service, const Security& security);

}  // namespace weft
