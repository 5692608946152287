// What the commands that run a model themselves share.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/cli/command.h"
#include "server/log/log.h"

namespace weft {

struct LoadingOptions {
  std::string model;
  // But for the path of the model, which comes from `model`. An adapter's folder may be a hub name.
  GeneratorOptions generator;
};

std::vector<Flag> ModelFlags(LoadingOptions& options);
std::vector<Flag> DeviceFlags(GeneratorOptions& generator);
Flag LogLevelFlag(std::string help, LogLevel& level);

// Downloads what it must. `allow_bar` is as for Progress.
absl::StatusOr<std::unique_ptr<Generator>> LoadGenerator(const LoadingOptions& options,
                                                         bool allow_bar);

}  // namespace weft
