#include "server/grpc/convert.h"

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/chat/template_variables.h"
#include "server/service/call_deltas.h"
#include "server/service/service.h"

namespace weft {
namespace {

using google::protobuf::RepeatedPtrField;
using google::protobuf::Struct;
using google::protobuf::Value;

template <typename T>
std::optional<T> If(bool is_set, T value) {
  return is_set ? std::optional<T>(std::move(value)) : std::nullopt;
}

absl::StatusOr<jinja::Value> FromProto(const Value& value);

// A Struct gives its keys in an order that varies, and a template could see that.
absl::StatusOr<jinja::Dict> FromProto(const Struct& object) {
  std::map<std::string_view, const Value*> sorted;
  for (const auto& field : object.fields()) sorted.emplace(field.first, &field.second);
  jinja::Dict dict;
  for (const auto& [name, value] : sorted) {
    WEFT_ASSIGN_OR_RETURN(jinja::Value converted, FromProto(*value));
    dict.Set(name, std::move(converted));
  }
  return dict;
}

absl::StatusOr<jinja::Value> FromProto(double number) {
  if (!std::isfinite(number)) {
    return InvalidField("chat.template_variables",
                        absl::StrCat("holds ", number, "; a number must be finite"));
  }
  const bool is_whole = number == std::trunc(number) && std::abs(number) <= 0x1p53;
  return is_whole ? jinja::Value::Integer(static_cast<int64_t>(number))
                  : jinja::Value::Float(number);
}

// Protobuf's parser allows 100 levels of messages. Each level here takes at least two, which keeps
// it below jinja::Value::kMaxDepth.
absl::StatusOr<jinja::Value> FromProto(const Value& value) {
  switch (value.kind_case()) {
    case Value::kBoolValue:
      return jinja::Value::Bool(value.bool_value());
    case Value::kNumberValue:
      return FromProto(value.number_value());
    case Value::kStringValue:
      return jinja::Value::String(value.string_value());
    case Value::kStructValue: {
      WEFT_ASSIGN_OR_RETURN(jinja::Dict dict, FromProto(value.struct_value()));
      return jinja::Value::Mapping(std::move(dict));
    }
    case Value::kListValue: {
      jinja::List list;
      for (const Value& item : value.list_value().values()) {
        WEFT_ASSIGN_OR_RETURN(list.emplace_back(), FromProto(item));
      }
      return jinja::Value::Sequence(std::move(list));
    }
    default:
      return jinja::Value::None();
  }
}

absl::StatusOr<jinja::Dict> VariablesOf(const v1::Chat& chat) {
  constexpr char kField[] = "chat.template_variables_json";
  if (chat.template_variables_json().empty()) return FromProto(chat.template_variables());
  if (chat.has_template_variables()) {
    return InvalidField(kField, "is set beside chat.template_variables; set only one");
  }
  WEFT_ASSIGN_OR_RETURN(const JsonField object,
                        JsonField::Parse(chat.template_variables_json(), kField));
  jinja::Dict variables = ReadTemplateVariables(object);
  if (object.status().ok()) return variables;
  return InvalidField(kField, absl::StrCat("is refused: ", object.status().message()));
}

ChatMessage FromProto(const v1::ChatMessage& turn) {
  ChatMessage message = {.role = turn.role(),
                         .content = turn.content(),
                         .name = If(turn.has_name(), turn.name()),
                         .reasoning = If(turn.has_reasoning(), turn.reasoning()),
                         .tool_call_id = If(turn.has_tool_call_id(), turn.tool_call_id())};
  for (const v1::ToolCall& call : turn.tool_calls()) {
    message.tool_calls.push_back({call.id(), call.name(), call.arguments()});
  }
  return message;
}

absl::StatusOr<ToolChoice> FromProto(const v1::ToolChoice& message) {
  if (!v1::ToolChoice::Mode_IsValid(message.mode())) {
    return InvalidField(
        "chat.tool_choice.mode",
        absl::StrCat("is ", static_cast<int>(message.mode()), ", which is no mode"));
  }
  ToolChoice choice = {.names = {message.names().begin(), message.names().end()}};
  if (message.mode() == v1::ToolChoice::MODE_NONE) choice.mode = ToolChoice::Mode::kNone;
  if (message.mode() == v1::ToolChoice::MODE_REQUIRED) choice.mode = ToolChoice::Mode::kRequired;
  return choice;
}

absl::StatusOr<Input> FromProto(const v1::Chat& message) {
  Chat chat = {.reasoning_effort = message.reasoning_effort(),
               .continue_final_message = message.continue_final_message()};
  for (const v1::ChatMessage& turn : message.messages()) chat.messages.push_back(FromProto(turn));
  for (const v1::Tool& tool : message.tools()) {
    chat.tools.push_back({.name = tool.name(),
                          .description = If(tool.has_description(), tool.description()),
                          .parameters = tool.parameters(),
                          .strict = If(tool.has_strict(), tool.strict())});
  }
  WEFT_ASSIGN_OR_RETURN(chat.tool_choice, FromProto(message.tool_choice()));
  if (message.has_parallel_tool_calls()) chat.parallel_tool_calls = message.parallel_tool_calls();
  WEFT_ASSIGN_OR_RETURN(chat.variables, VariablesOf(message));
  return Input(std::move(chat));
}

template <typename Request>
absl::StatusOr<Input> ReadInput(const Request& request) {
  switch (request.input_case()) {
    case Request::kText:
      return Input(request.text());
    case Request::kTokens:
      return Input(TokenIds(request.tokens().ids().begin(), request.tokens().ids().end()));
    case Request::kChat:
      return FromProto(request.chat());
    default:
      return Input();
  }
}

SamplingRequest FromProto(const v1::Sampling& sampling) {
  SamplingRequest result = {
      .temperature = If(sampling.has_temperature(), sampling.temperature()),
      .top_k = If(sampling.has_top_k(), sampling.top_k()),
      .top_p = If(sampling.has_top_p(), sampling.top_p()),
      .min_p = If(sampling.has_min_p(), sampling.min_p()),
      .seed = If(sampling.has_seed(), sampling.seed()),
      .repetition_penalty = If(sampling.has_repetition_penalty(), sampling.repetition_penalty()),
      .presence_penalty = If(sampling.has_presence_penalty(), sampling.presence_penalty()),
      .frequency_penalty = If(sampling.has_frequency_penalty(), sampling.frequency_penalty())};
  for (const auto& bias : sampling.logit_bias()) result.logit_bias[bias.first] = bias.second;
  return result;
}

Constraint FromProto(const v1::Constraint& constraint) {
  using Kind = Constraint::Kind;
  switch (constraint.kind_case()) {
    case v1::Constraint::kJsonSchema:
      return {Kind::kJsonSchema, constraint.json_schema()};
    case v1::Constraint::kJsonObject:
      return {constraint.json_object() ? Kind::kJsonObject : Kind::kNone};
    case v1::Constraint::kRegex:
      return {Kind::kRegex, constraint.regex()};
    case v1::Constraint::kChoices: {
      const auto& values = constraint.choices().values();
      return {.kind = Kind::kChoices, .choices = {values.begin(), values.end()}};
    }
    case v1::Constraint::kGrammar:
      return {Kind::kGrammar, constraint.grammar()};
    default:
      return {};
  }
}

void ToProto(const std::vector<Logprob>& logprobs, RepeatedPtrField<v1::Logprob>& entries) {
  for (const Logprob& logprob : logprobs) {
    v1::Logprob& entry = *entries.Add();
    entry.set_token_id(logprob.token_id);
    entry.set_logprob(logprob.logprob);
    entry.set_bytes(logprob.bytes);
    entry.set_rank(logprob.rank);
    ToProto(logprob.top, *entry.mutable_top());
  }
}

v1::FinishReason FinishReasonOf(const ChoiceDelta& delta) {
  if (delta.finish_reason == FinishReason::kNotFinished) return v1::FINISH_REASON_UNSPECIFIED;
  if (delta.finish_reason == FinishReason::kLength) return v1::FINISH_REASON_LENGTH;
  return delta.awaits_tool_results ? v1::FINISH_REASON_TOOL_CALLS : v1::FINISH_REASON_STOP;
}

void ToProto(const ChoiceDelta& delta, v1::Choice& choice) {
  choice.set_index(delta.index);
  choice.set_text(delta.events.text());
  choice.set_reasoning(delta.events.reasoning());
  for (const CallDelta& news : CallDeltas(delta.events)) {
    v1::ToolCall& call = *choice.add_tool_calls();
    call.set_index(news.index);
    call.set_id(news.id);
    call.set_name(news.name);
    call.set_arguments(news.arguments);
  }
  choice.mutable_token_ids()->Add(delta.token_ids.begin(), delta.token_ids.end());
  ToProto(delta.logprobs, *choice.mutable_logprobs());
  choice.set_finish_reason(FinishReasonOf(delta));
  choice.set_stop_string(delta.stop_string);
}

}  // namespace

absl::StatusOr<GenerateRequest> FromProto(const v1::GenerateRequest& request) {
  WEFT_ASSIGN_OR_RETURN(Input input, ReadInput(request));
  GenerateRequest result = {
      .model = request.model(),
      .max_tokens = If(request.has_max_tokens(), request.max_tokens()),
      .min_tokens = request.min_tokens(),
      .stop = {request.stop().begin(), request.stop().end()},
      .stop_token_ids = {request.stop_token_ids().begin(), request.stop_token_ids().end()},
      .ignore_eos = request.ignore_eos(),
      .n = If(request.has_n(), request.n()),
      .logprobs = request.logprobs(),
      .top_logprobs = request.top_logprobs(),
      .prompt_logprobs = request.prompt_logprobs(),
      .priority = request.priority(),
      .cache_salt = request.cache_salt(),
      .resume_token_ids = {request.resume_token_ids().begin(), request.resume_token_ids().end()},
      .expected_fingerprint = request.expected_fingerprint(),
      .template_time = If(request.has_template_time(), request.template_time()),
      .sampling = FromProto(request.sampling()),
      .constraint = FromProto(request.constraint())};
  result.inputs.push_back(std::move(input));
  return result;
}

absl::StatusOr<Input> InputOf(const v1::TokenizeRequest& request) { return ReadInput(request); }

void ToProto(const Chunk& chunk, v1::GenerateResponse& response) {
  if (chunk.provenance) {
    response.set_seed(chunk.provenance->seed);
    response.set_fingerprint(chunk.provenance->fingerprint);
    response.set_template_time(chunk.provenance->template_time);
  }
  for (const auto& [input, logprobs] : chunk.prompt_logprobs) {
    ToProto(logprobs, *response.mutable_prompt_logprobs());
  }
  for (const ChoiceDelta& delta : chunk.choices) ToProto(delta, *response.add_choices());
  if (chunk.usage) {
    v1::Usage& usage = *response.mutable_usage();
    usage.set_prompt_tokens(chunk.usage->prompt_tokens);
    usage.set_cached_tokens(chunk.usage->cached_tokens);
    usage.set_completion_tokens(chunk.usage->completion_tokens);
    usage.set_reasoning_tokens(chunk.usage->reasoning_tokens);
  }
}

void ToProto(const AdapterInfo& info, v1::Adapter& adapter) {
  adapter.set_name(info.name);
  adapter.set_fingerprint(info.fingerprint);
  adapter.set_rank(info.rank);
  adapter.set_bytes(info.bytes);
}

void ToProto(const ModelInfo& info, v1::GetModelResponse& response) {
  response.set_name(info.name);
  response.set_architecture(info.architecture);
  response.set_weights(info.weights);
  response.set_device(info.device);
  response.set_fingerprint(info.fingerprint);
  response.set_context_limit(info.context_limit);
  response.set_vocabulary_size(info.vocabulary_size);
  response.set_kv_cache_tokens(info.kv_cache_tokens);
  response.set_weight_bytes(info.weight_bytes);
  response.set_kv_cache_bytes(info.kv_cache_bytes);
  response.set_has_chat_template(info.has_chat_template);
  response.set_server_version(Version());
}

}  // namespace weft
