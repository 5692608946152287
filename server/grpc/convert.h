// Between weft.v1's messages and the runtime's plain structs.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "weft/v1/inference.pb.h"

namespace weft {

absl::StatusOr<GenerateRequest> FromProto(const v1::GenerateRequest& request);
absl::StatusOr<Input> InputOf(const v1::TokenizeRequest& request);

// These fill an empty message.
void ToProto(const Chunk& chunk, v1::GenerateResponse& response);
void ToProto(const AdapterInfo& info, v1::Adapter& adapter);
void ToProto(const ModelInfo& info, v1::GetModelResponse& response);

}  // namespace weft
