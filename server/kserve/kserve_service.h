#pragma once

#include <memory>

#include "server/security/security.h"
#include "server/service/service.h"

namespace grpc {
class Service;
}

namespace weft::kserve {

// inference.GRPCInferenceService.
std::unique_ptr<grpc::Service> MakeService(Service& service, const Security& security);

}  // namespace weft::kserve
