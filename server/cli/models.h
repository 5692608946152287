// What the commands that take a MODEL share.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/hub/hub.h"
#include "runtime/model/weight_options.h"
#include "server/cli/command.h"

namespace weft {

Flag ModelArgument(std::string& model);
Flag QuantizeFlag(WeightOptions& options);
Flag HeadDTypeFlag(WeightOptions& options);

struct FetchOptions {
  bool skip_weights = false;
  // Progress is a bar if this is set and standard error is a terminal, and otherwise a line in the
  // log now and then.
  bool allow_bar = true;
  // If set, it may refuse the model before its weights are downloaded, as in HubOptions.
  decltype(HubOptions::check_settings) check_size;
};

// Finds or downloads `model`. No weights are downloaded for settings that Weft would refuse.
absl::StatusOr<ResolvedModel> FetchModel(const std::string& model, const FetchOptions& fetch);

}  // namespace weft
