// /v1/models, and vLLM's routes that change its adapters.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/json/writer.h"

namespace weft::openai {

// The one with that name or, with no name, a list of the model and its adapters.
absl::StatusOr<Json> ListModels(const Generator& generator, const std::string& name);

absl::StatusOr<Json> LoadAdapter(const Generator& generator, const std::string& text);
absl::StatusOr<Json> UnloadAdapter(const Generator& generator, const std::string& text);

}  // namespace weft::openai
