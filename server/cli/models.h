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
  bool allow_bar = true;  // As for Progress.
  // If set, it may refuse the model before its weights are downloaded, as in HubOptions.
  decltype(HubOptions::check_settings) check_size;
};

// Finds or downloads `model`. No weights are downloaded for settings that Weft would refuse.
absl::StatusOr<ResolvedModel> FetchModel(const std::string& model, const FetchOptions& fetch);
absl::StatusOr<ResolvedModel> FetchAdapter(const std::string& adapter, bool allow_bar);

}  // namespace weft
