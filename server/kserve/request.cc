// Tensors and parameters become JSON objects, so that they are read as every other setting is.
#include "server/kserve/request.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/json/field_names.h"
#include "server/json/settings.h"
#include "server/kserve/signature.h"
#include "server/kserve/tensors.h"

namespace weft::kserve {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;

constexpr int kDefaultPriorityLevel = 2;
constexpr int kLowestPriorityLevel = kDefaultPriorityLevel + 100;
constexpr uint64_t kLongestTimeoutMicroseconds = uint64_t{1} << 50;
constexpr size_t kMaxSettingsBytes = 128 << 10;  // They are read on a network thread.

// TensorRT-LLM's inputs that are settings, and what a completion calls them. Of two names for one
// setting, the older comes first and gives way.
constexpr std::pair<const char*, const char*> kSettingInputs[] = {
    {"max_tokens", "max_tokens"},
    {"min_length", "min_tokens"},
    {"min_tokens", "min_tokens"},
    {"random_seed", "seed"},
    {"seed", "seed"},
    {"num_return_sequences", "n"},
    {"stop_words", "stop"},
    {"bad_words", "bad_words"},
    {"temperature", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"repetition_penalty", "repetition_penalty"},
    {"presence_penalty", "presence_penalty"},
    {"frequency_penalty", "frequency_penalty"}};

Json ToJson(const InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  return parameter.has_string_param() ? parameter.string_param() : Json();
}

absl::StatusOr<JsonField> ParametersOf(const ModelInferRequest& message) {
  Json object = Json::Object();
  for (const auto& entry : message.parameters()) {
    if (!entry.first.starts_with("triton_")) object.Add(entry.first, ToJson(entry.second));
  }
  return JsonField::Parse(object.text(), "parameters");
}

// One element becomes a value, and any other number of them a list.
absl::StatusOr<JsonField> ToObject(const Tensors& tensors) {
  Json object = Json::Object();
  for (const auto& [name, tensor] : tensors) {
    std::vector<Json> elements = tensor.numbers;
    elements.insert(elements.end(), tensor.texts.begin(), tensor.texts.end());
    object.Add(name, elements.size() == 1 ? elements.front() : Json::ListOf(elements));
  }
  return JsonField::Parse(object.text(), "inputs");
}

absl::StatusOr<std::vector<std::string>> TakeTexts(Tensors& tensors, const std::string& name) {
  auto node = tensors.extract(name);
  if (!node) return std::vector<std::string>();
  if (node.mapped().texts.empty())
    return InvalidField(name, "must have at least 1 element of BYTES");
  return std::move(node.mapped().texts);
}

// Moves the tensors that are settings into an object of their own.
absl::StatusOr<JsonField> TakeSettingInputs(Tensors& tensors) {
  Tensors settings;
  for (const auto& [input, setting] : kSettingInputs) {
    auto node = tensors.extract(input);
    if (!node) continue;
    std::erase(node.mapped().texts, "");  // Lists of words are padded so.
    settings[setting] = std::move(node.mapped());
  }
  return ToObject(settings);
}

// `prefix` says in the log where an ignored one stood.
absl::Status ReadSettingsFrom(const JsonField& settings, const std::string& prefix, Order& order) {
  ReadCompletionSettings(settings, order);
  RefuseIf(!settings["prompt_logprobs"].is_empty(), settings["prompt_logprobs"]);
  RefuseForeignSettings(settings);
  WEFT_RETURN_IF_ERROR(settings.status());
  LogIgnoredFields(settings, prefix);
  return absl::OkStatus();
}

// What TensorRT-LLM means otherwise than a completion does, or has beside its settings.
void ReadTensorRtInputs(const JsonField& settings, const JsonField& inputs,
                        GenerateRequest& request) {
  // There, 0 turns top_p off, and with top_k off too the likeliest token is taken.
  if (settings["top_p"].Or(1.f) == 0 && request.sampling.top_k.value_or(0) > 0) {
    request.sampling.top_p = 1;
  }
  if (const JsonField end = inputs["end_id"]; end.is_set()) {
    request.ignore_eos = true;
    if (const int id = end.Or(-1); id != -1) request.stop_token_ids.push_back(id);
  }
  // Nothing is padded, and there are no beams to rank.
  for (const char* name : {"pad_id", "length_penalty"}) inputs[name].Or(0.f);

  RefuseIf(inputs["beam_width"].Or(1) != 1, inputs["beam_width"]);
  for (const char* name :
       {"return_log_probs", "return_context_logits", "return_generation_logits"}) {
    RefuseIf(inputs[name].Or(false), inputs[name]);
  }
}

// Triton's own parameters, and the settings too if no tensor has them.
absl::Status ReadParameters(const ModelInferRequest& message, bool has_settings, Order& order) {
  WEFT_ASSIGN_OR_RETURN(const JsonField parameters, ParametersOf(message));
  if (const auto timeout = parameters["timeout"].Or<uint64_t>(0); timeout > 0) {
    order.timeout = std::chrono::microseconds(std::min(timeout, kLongestTimeoutMicroseconds));
  }
  if (has_settings) WEFT_RETURN_IF_ERROR(ReadSettingsFrom(parameters, "parameters.", order));
  if (const JsonField priority = parameters["priority"]; priority.is_set()) {
    const uint64_t level = std::min<uint64_t>(priority.Or<uint64_t>(0), kLowestPriorityLevel);
    order.request.priority = level == 0 ? 0 : static_cast<int>(level) - kDefaultPriorityLevel;
  }
  LogIgnoredFields(parameters, "parameters.");
  return parameters.status();
}

// vLLM's settings are JSON in a tensor.
absl::Status ReadVllmSettings(const ModelInferRequest& message,
                              const std::vector<std::string>& texts, Order& order) {
  if (texts.size() > 1) return InvalidField("sampling_parameters", "must be 1 element of BYTES");
  const bool is_given = !texts.empty() && !texts[0].empty();
  if (is_given) {
    WEFT_ASSIGN_OR_RETURN(const JsonField settings,
                          JsonField::Parse(texts[0], "sampling_parameters"));
    WEFT_RETURN_IF_ERROR(ReadSettingsFrom(settings, "sampling_parameters.", order));
  }
  return ReadParameters(message, /*has_settings=*/!is_given, order);
}

absl::StatusOr<std::set<std::string>> ReadOutputs(const ModelInferRequest& message,
                                                  const JsonField& inputs) {
  std::set<std::string> made = {kOutputs[0].name};
  for (const TensorSpec& output : kOutputs) {
    if (inputs[absl::StrCat("return_", output.name)].Or(false)) made.insert(output.name);
  }
  if (message.outputs().empty()) return made;
  for (const TensorSpec& output : kIndexOutputs) made.insert(output.name);
  std::set<std::string> wanted;
  for (const auto& output : message.outputs()) {
    const auto is_it = [&](const TensorSpec& spec) { return output.name() == spec.name; };
    if (std::ranges::none_of(kOutputs, is_it) && std::ranges::none_of(kIndexOutputs, is_it)) {
      return absl::InvalidArgumentError("the model has no output " + Quoted(output.name()));
    }
    if (made.contains(output.name())) wanted.insert(output.name());
  }
  return wanted;
}

absl::Status ReadReplyOptions(const ModelInferRequest& message, const JsonField& inputs,
                              const std::vector<std::string>& prompts, Request& request) {
  ReplyOptions& reply = request.reply;
  GenerateRequest& generate = request.order.request;
  for (const char* name : {"streaming", "stream"}) inputs[name].Read(request.order.stream);
  // A stream never repeats the prompt. TensorRT-LLM's client sends false all the same.
  const bool echoes = !inputs["exclude_input_in_output"].Or(false) && !request.order.stream;
  reply.echoes = echoes ? prompts : std::vector<std::string>(prompts.size());
  WEFT_ASSIGN_OR_RETURN(reply.outputs, ReadOutputs(message, inputs));
  reply.names_choices = std::ranges::any_of(
      kIndexOutputs, [&](const TensorSpec& spec) { return reply.outputs.contains(spec.name); });
  reply.n = generate.n.value_or(1);
  reply.logprobs = generate.logprobs;
  generate.logprobs |= reply.outputs.contains("cumulative_logprob");
  size_t repeated = 0;
  for (const std::string& echo : reply.echoes) repeated += echo.size();
  return CheckRepeatedPrompts("text_input", repeated, reply.n);
}

absl::Status CheckSettingsSize(const ModelInferRequest& message,
                               const std::vector<std::string>& prompts) {
  size_t bytes = message.ByteSizeLong();
  for (const std::string& prompt : prompts) bytes -= prompt.size();
  if (bytes <= kMaxSettingsBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the request has ", bytes, " bytes beside text_input; the limit is ", kMaxSettingsBytes));
}

}  // namespace

absl::StatusOr<Request> ParseRequest(const ModelInferRequest& message, int max_choices) {
  WEFT_RETURN_IF_ERROR(CheckVersion(message.model_version()));
  WEFT_ASSIGN_OR_RETURN(Tensors tensors, ReadTensors(message));
  WEFT_ASSIGN_OR_RETURN(std::vector<std::string> prompts, TakeTexts(tensors, "text_input"));
  WEFT_RETURN_IF_ERROR(CheckSettingsSize(message, prompts));
  if (prompts.size() > 1) WEFT_RETURN_IF_ERROR(KeepOneRow(prompts.size(), tensors));
  WEFT_ASSIGN_OR_RETURN(const auto vllm_settings, TakeTexts(tensors, "sampling_parameters"));
  WEFT_ASSIGN_OR_RETURN(const JsonField settings, TakeSettingInputs(tensors));
  WEFT_ASSIGN_OR_RETURN(const JsonField inputs, ToObject(tensors));
  if (inputs["stop"].Or(false)) return Request{.is_stop = true};
  if (prompts.empty()) return InvalidField("text_input", "is required");

  Request request;
  GenerateRequest& generate = request.order.request;
  generate.model = message.model_name();
  generate.fallbacks = kCompletionFallbacks;
  WEFT_RETURN_IF_ERROR(ReadVllmSettings(message, vllm_settings, request.order));
  WEFT_RETURN_IF_ERROR(ReadSettingsFrom(settings, "", request.order));
  ReadTensorRtInputs(settings, inputs, generate);
  WEFT_RETURN_IF_ERROR(ReadReplyOptions(message, inputs, prompts, request));
  WEFT_RETURN_IF_ERROR(inputs.status());
  if (const std::vector<std::string> unknown = inputs.unread_names(); !unknown.empty()) {
    return absl::InvalidArgumentError("the model has no input " + Quoted(unknown.front()));
  }
  WEFT_RETURN_IF_ERROR(CheckListSize("text_input", prompts.size(), generate, max_choices));
  for (std::string& prompt : prompts) generate.inputs.emplace_back(std::move(prompt));
  return request;
}

}  // namespace weft::kserve
