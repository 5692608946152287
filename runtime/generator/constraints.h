#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/chat/reply_plan.h"
#include "runtime/constraint/compiler.h"
#include "runtime/generator/request.h"

namespace weft {

// For each of `plans`, what keeps its replies to the request's constraint and tools, or an empty
// source if they may be anything. The request is valid, and its defaults have been applied.
absl::StatusOr<std::vector<MatcherSource>> MatchersFor(
    const GenerateRequest& request, std::span<const std::shared_ptr<const ReplyPlan>> plans,
    const ConstraintCompiler& compiler);

}  // namespace weft
