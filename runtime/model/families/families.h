// From config.json to a model's layers. A family is a file in this folder with one function, which
// reads the family's settings and composes layers. Defaults are those of transformers.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/model/blueprint.h"

namespace weft {

// Refuses, by name, a family or a setting that is not implemented.
absl::StatusOr<Blueprint> ReadBlueprint(const std::filesystem::path& model);

namespace families {

// `config` is the text model's part of the file, and `model` comes with its architecture.
// A family refuses a setting through `config` and carries on, since whatever it then composes is
// thrown away.
using Compose = void(const JsonField& config, Blueprint& model);

}  // namespace families
}  // namespace weft
