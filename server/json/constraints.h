// The fields in which a request says what its answer must look like. A request may use only one.
#pragma once

#include "runtime/base/json.h"
#include "server/service/order.h"

namespace weft {

// OpenAI's `response_format`, and the same in the flat form that the newer APIs use, where `schema`
// stands beside `type`.
void ReadResponseFormat(const JsonField& format, Order& order);
void ReadFlatFormat(const JsonField& format, Order& order);

// vLLM's `structured_outputs`.
void ReadStructuredOutputs(const JsonField& outputs, Order& order);

}  // namespace weft
