// A request and its replies, free of any wire protocol. Names follow proto/weft/v1/inference.proto,
// which documents them.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/chat/chat.h"
#include "runtime/chat/reply_events.h"
#include "runtime/engine/sequence_spec.h"

namespace weft {

using TokenIds = std::vector<int32_t>;

// Unset (an error), text, token ids or a chat.
using Input = std::variant<std::monostate, std::string, TokenIds, Chat>;

struct SamplingRequest {
  std::optional<float> temperature;
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::map<int32_t, float> logit_bias;
};

// What the answer must look like. Reasoning and tool calls are not part of the answer.
struct Constraint {
  enum class Kind { kNone, kJsonSchema, kJsonObject, kRegex, kChoices, kGrammar };

  Kind kind = Kind::kNone;
  std::string text;  // The schema's JSON, the regular expression or the grammar.
  std::vector<std::string> choices;
};

// What a protocol means by an unset value, where that differs from weft.v1.
struct Fallbacks {
  bool do_sample = false;             // Whatever the checkpoint says.
  std::optional<int32_t> max_tokens;  // If the checkpoint names no length.
};

struct GenerateRequest {
  std::string model;
  // At least one. They share every setting, and are admitted, limited and paused together. Input i
  // gets the choices from i * n on.
  std::vector<Input> inputs;
  std::optional<int32_t> max_tokens;
  int32_t min_tokens = 0;
  std::vector<std::string> stop;
  TokenIds stop_token_ids;
  bool ignore_eos = false;
  std::optional<int32_t> n;
  bool logprobs = false;
  int32_t top_logprobs = 0;
  bool prompt_logprobs = false;
  int32_t priority = 0;
  std::string cache_salt;
  std::string tenant;  // Who the server knows the caller to be. Tenants share no cached page.
  TokenIds resume_token_ids;
  std::string expected_fingerprint;
  std::optional<int64_t> template_time;  // Seconds since 1970, UTC.
  SamplingRequest sampling;
  Constraint constraint;
  Fallbacks fallbacks;
};

struct Logprob {
  int32_t token_id = 0;
  float logprob = 0;
  std::string bytes;
  std::vector<Logprob> top;
  int rank = 0;
};

struct ChoiceDelta {
  int index = 0;
  ReplyEvents events;  // Only the reply to a chat has any but text.
  TokenIds token_ids;
  std::vector<Logprob> logprobs;
  FinishReason finish_reason = FinishReason::kNotFinished;
  // These two come with kStop. A reply whose last call was cut short does not await results.
  bool awaits_tool_results = false;
  std::string stop_string;  // The one that ended the choice, if one did.
  int cached_tokens = 0;    // Of its prompt.
};

// Over all of a request's prompts.
struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int completion_tokens = 0;
  int reasoning_tokens = 0;  // Among the completion tokens.
};

// What lets a client repeat a request to the bit.
struct Provenance {
  uint64_t seed = 0;
  std::string fingerprint;
  int64_t template_time = 0;
  std::string model;  // Its name, or the adapter's.
};

// What has happened since the chunk before.
struct Chunk {
  std::optional<Provenance> provenance;  // In the first chunk.
  // By the index of the input. All of them have come by the time that its choices have news.
  std::map<int, std::vector<Logprob>> prompt_logprobs;
  std::vector<ChoiceDelta> choices;  // Those with news, by rising index.
  std::optional<Usage> usage;        // In the last chunk, and in no other.
};

// For logs and metrics. A phase that was never reached lasts zero; one under way runs up to now.
struct RequestSummary {
  Usage usage;
  std::chrono::duration<double> queue{};    // From arrival to the first step.
  std::chrono::duration<double> prefill{};  // From there to the first token.
  std::chrono::duration<double> decode{};   // From there to the last.
};

}  // namespace weft
