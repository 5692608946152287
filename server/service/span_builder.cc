#include "server/service/span_builder.h"

#include <algorithm>
#include <utility>

namespace weft {

void SpanBuilder::Begin(const GenerateRequest& request) {
  if (!request.inputs.empty() && std::holds_alternative<Chat>(request.inputs[0]))
    operation_ = "chat";
  const auto add = [this](std::string_view name, const auto& setting) {
    if (setting) span_.attributes.push_back({name, *setting});
  };
  const SamplingRequest& sampling = request.sampling;
  add("gen_ai.request.max_tokens", request.max_tokens);
  add("gen_ai.request.choice.count", request.n);
  add("gen_ai.request.temperature", sampling.temperature);
  add("gen_ai.request.top_p", sampling.top_p);
  add("gen_ai.request.top_k", std::optional<double>(sampling.top_k));
  add("gen_ai.request.presence_penalty", sampling.presence_penalty);
  add("gen_ai.request.frequency_penalty", sampling.frequency_penalty);
  add("gen_ai.request.seed", std::optional<int64_t>(sampling.seed));
}

void SpanBuilder::Observe(const Chunk& chunk) {
  if (chunk.provenance) {
    model_ = chunk.provenance->model;
    span_.attributes.push_back({"weft.fingerprint", chunk.provenance->fingerprint});
  }
  for (const ChoiceDelta& choice : chunk.choices) {
    constexpr size_t kMostReasons = 128;  // A list of prompts may have many more choices.
    if (choice.finish_reason == FinishReason::kNotFinished) continue;
    if (span_.finish_reasons.size() == kMostReasons) return;
    const char* stop = choice.awaits_tool_results ? "tool_calls" : "stop";
    span_.finish_reasons.emplace_back(choice.finish_reason == FinishReason::kStop ? stop
                                                                                  : "length");
  }
}

Span SpanBuilder::End(const RequestHeader& header, absl::StatusCode code,
                      const RequestSummary& summary) {
  span_.name = std::string(operation_) + (model_.empty() ? "" : " " + model_);
  span_.parent = TraceParent::Parse(header.traceparent);
  span_.duration = std::chrono::steady_clock::now() - header.arrival;
  span_.has_failed = code != absl::StatusCode::kOk;

  Fields& fields = span_.attributes;
  const auto& [usage, queue, prefill, decode] = summary;
  fields.insert(fields.end(),
                {{"gen_ai.operation.name", std::string(operation_)},
                 {"gen_ai.provider.name", "weft"},
                 {"gen_ai.response.id", header.id.substr(0, kMaxRequestIdBytes)},
                 {"weft.protocol", std::string(header.protocol)},
                 {"weft.method", std::string(header.method)},
                 {"gen_ai.usage.input_tokens", usage.prompt_tokens},
                 {"gen_ai.usage.output_tokens", usage.completion_tokens},
                 {"gen_ai.usage.cache_read.input_tokens", usage.cached_tokens},
                 {"gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens},
                 {"gen_ai.latency.time_in_queue", queue.count()},
                 {"gen_ai.latency.time_in_model_prefill", prefill.count()},
                 {"gen_ai.latency.time_in_model_decode", decode.count()},
                 {"gen_ai.latency.e2e", std::chrono::duration<double>(span_.duration).count()}});
  if (usage.completion_tokens > 0) {
    fields.push_back({"gen_ai.latency.time_to_first_token", (queue + prefill).count()});
  }
  if (!model_.empty()) {
    fields.insert(fields.end(),
                  {{"gen_ai.request.model", model_}, {"gen_ai.response.model", model_}});
  }
  // The status's message may quote the request.
  if (span_.has_failed) fields.push_back({"error.type", absl::StatusCodeToString(code)});
  return std::move(span_);
}

}  // namespace weft
