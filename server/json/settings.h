// A request's settings under the names that OpenAI and vLLM gave them. This is their one reader,
// for an HTTP body and for each of the places where a KServe request may hold them.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "runtime/base/json.h"
#include "runtime/generator/request.h"
#include "server/service/order.h"

namespace weft {

// OpenAI, vLLM and Triton all sample by default, and keep a plain completion short.
inline constexpr Fallbacks kChatFallbacks = {.do_sample = true};
inline constexpr Fallbacks kCompletionFallbacks = {.do_sample = true, .max_tokens = 16};

// All that a chat and a completion have in common, but the model. What `object` sets replaces what
// `order` had, except that stops add up. It refuses what vLLM has and Weft does not.
void ReadSettings(const JsonField& object, Order& order);

// The same, and what only a completion has. Its `logprobs` is a number of alternatives.
void ReadCompletionSettings(const JsonField& object, Order& order);

// The settings, the model and `stream`, for a protocol that has only chats with one reply.
void ReadSingleChatSettings(const JsonField& body, Order& order);

// A list of prompts enters the queue as a whole, so it may not be longer than the queue.
absl::Status CheckListSize(const std::string& field, size_t prompts, const GenerateRequest& request,
                           int max_choices);

// For a reply that gives `bytes` of prompts back in each of `n` choices. It is made in one piece,
// even in a stream. `field` is what asked for that.
absl::Status CheckRepeatedPrompts(const std::string& field, size_t bytes, int n);

}  // namespace weft
