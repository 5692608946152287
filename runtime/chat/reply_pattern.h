#pragma once

#include <optional>

#include "runtime/chat/reply_plan.h"
#include "runtime/constraint/pattern.h"

namespace weft {

// What a model may write under `plan`, if its answer must fit `answer`. Reasoning is free, and so
// is any other text until it opens a call. Gives nothing if the model may write anything.
std::optional<Pattern> ReplyPattern(const ReplyPlan& plan, std::optional<Pattern> answer);

}  // namespace weft
