// Tensors and parameters become JSON objects, so that they are read as every other setting is.
#include "server/kserve/request.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/json/settings.h"
#include "server/kserve/signature.h"
#include "server/kserve/tensors.h"

namespace weft::kserve {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;

constexpr int kDefaultMaxTokens = 16;
constexpr int kDefaultPriorityLevel = 2;
constexpr int kLowestPriorityLevel = kDefaultPriorityLevel + 100;
constexpr uint64_t kLongestTimeoutMicroseconds = uint64_t{1} << 50;
constexpr size_t kMaxSettingsBytes = 128 << 10;  // They are read on a network thread.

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

absl::StatusOr<std::optional<std::string>> TakeText(Tensors& tensors, const std::string& name) {
  auto node = tensors.extract(name);
  if (!node) return std::nullopt;
  if (node.mapped().texts.size() == 1) return std::move(node.mapped().texts.front());
  return absl::InvalidArgumentError(name + " must be 1 element of BYTES");
}

// Some have an older name too.
void ReadTensorRtSettings(const JsonField& inputs, GenerateRequest& request) {
  SamplingRequest& sampling = request.sampling;
  inputs["max_tokens"].Read(request.max_tokens);
  for (const char* name : {"min_length", "min_tokens"}) inputs[name].Read(request.min_tokens);
  for (const char* name : {"random_seed", "seed"}) inputs[name].Read(sampling.seed);
  inputs["num_return_sequences"].Read(request.n);
  inputs["temperature"].Read(sampling.temperature);
  inputs["repetition_penalty"].Read(sampling.repetition_penalty);
  inputs["presence_penalty"].Read(sampling.presence_penalty);
  inputs["frequency_penalty"].Read(sampling.frequency_penalty);
  inputs["min_p"].Read(sampling.min_p);
  inputs["top_k"].Read(sampling.top_k);
  inputs["top_p"].Read(sampling.top_p);
  // There, 0 turns top_p off, and with top_k off too the likeliest token is taken.
  if (inputs["top_p"].Or(1.f) == 0) {
    sampling.top_p = 1;
    if (sampling.top_k.value_or(0) == 0) sampling.top_k = 1;
  }
  for (std::string& word : ReadWords(inputs["stop_words"])) request.stop.push_back(std::move(word));
  if (const JsonField end = inputs["end_id"]; end.is_set()) {
    request.ignore_eos = true;
    if (const int id = end.Or(-1); id != -1) request.stop_token_ids.push_back(id);
  }
  // Nothing is padded, and there are no beams to rank.
  for (const char* name : {"pad_id", "length_penalty"}) inputs[name].Or(0.f);

  RefuseIf(!ReadWords(inputs["bad_words"]).empty(), inputs["bad_words"]);
  RefuseIf(inputs["beam_width"].Or(1) != 1, inputs["beam_width"]);
  for (const char* name :
       {"return_log_probs", "return_context_logits", "return_generation_logits"}) {
    RefuseIf(inputs[name].Or(false), inputs[name]);
  }
}

void ReadVllmSettings(const JsonField& settings, GenerateRequest& request) {
  ReadSettings(settings, request);
  ReadLogprobCount(settings["logprobs"], request);
  RefuseIf(!settings["add_special_tokens"].Or(true), settings["add_special_tokens"]);
}

// Triton's own parameters, and the settings too if no tensor has them.
void ReadParameters(const JsonField& parameters, bool has_settings, Request& request) {
  if (has_settings) ReadVllmSettings(parameters, request.generate);
  if (const JsonField priority = parameters["priority"]; priority.is_set()) {
    const uint64_t level = std::min<uint64_t>(priority.Or<uint64_t>(0), kLowestPriorityLevel);
    request.generate.priority = level == 0 ? 0 : static_cast<int>(level) - kDefaultPriorityLevel;
  }
  if (const auto timeout = parameters["timeout"].Or<uint64_t>(0); timeout > 0) {
    request.timeout = std::chrono::microseconds(std::min(timeout, kLongestTimeoutMicroseconds));
  }
}

absl::StatusOr<std::set<std::string>> ReadOutputs(const ModelInferRequest& message,
                                                  const JsonField& inputs) {
  std::set<std::string> made = {kOutputs[0].name};
  for (const TensorSpec& output : kOutputs) {
    if (inputs[absl::StrCat("return_", output.name)].Or(false)) made.insert(output.name);
  }
  if (message.outputs().empty()) return made;
  std::set<std::string> wanted;
  for (const auto& output : message.outputs()) {
    const auto is_it = [&](const TensorSpec& spec) { return output.name() == spec.name; };
    if (std::ranges::none_of(kOutputs, is_it)) {
      return absl::InvalidArgumentError("the model has no output " + Quoted(output.name()));
    }
    if (made.contains(output.name())) wanted.insert(output.name());
  }
  return wanted;
}

absl::Status ReadReplyOptions(const ModelInferRequest& message, const JsonField& inputs,
                              const std::string& text, Request& request) {
  ReplyOptions& reply = request.reply;
  for (const char* name : {"streaming", "stream"}) inputs[name].Read(reply.stream);
  const JsonField exclude = inputs["exclude_input_in_output"];
  if (!exclude.Or(reply.stream)) {
    if (reply.stream) exclude.Refuse("is false; a stream never repeats the prompt");
    reply.echo = text;
  }
  WEFT_ASSIGN_OR_RETURN(reply.outputs, ReadOutputs(message, inputs));
  reply.choices = request.generate.n.value_or(1);
  reply.logprobs = request.generate.logprobs;
  request.generate.logprobs |= reply.outputs.contains("cumulative_logprob");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Request> ParseRequest(const ModelInferRequest& message) {
  WEFT_RETURN_IF_ERROR(CheckVersion(message.model_version()));
  WEFT_ASSIGN_OR_RETURN(Tensors tensors, ReadTensors(message));
  WEFT_ASSIGN_OR_RETURN(std::optional<std::string> text, TakeText(tensors, "text_input"));
  if (const size_t bytes = message.ByteSizeLong() - (text ? text->size() : 0);
      bytes > kMaxSettingsBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the request has ", bytes, " bytes beside text_input; the limit is ", kMaxSettingsBytes));
  }
  WEFT_ASSIGN_OR_RETURN(const auto given_settings, TakeText(tensors, "sampling_parameters"));
  const std::string settings_text = given_settings.value_or("");
  WEFT_ASSIGN_OR_RETURN(const JsonField inputs, ToObject(tensors));
  if (inputs["stop"].Or(false)) return Request{.is_stop = true};
  if (!text) return absl::InvalidArgumentError("text_input is required");

  Request request = {.generate = {.model = message.model_name()}};
  GenerateRequest& generate = request.generate;
  if (!settings_text.empty()) {
    WEFT_ASSIGN_OR_RETURN(const JsonField settings,
                          JsonField::Parse(settings_text, "sampling_parameters"));
    ReadVllmSettings(settings, generate);
    WEFT_RETURN_IF_ERROR(settings.status());
    LogIgnoredFields(settings, "sampling_parameters.");
  }
  WEFT_ASSIGN_OR_RETURN(const JsonField parameters, ParametersOf(message));
  ReadParameters(parameters, /*has_settings=*/settings_text.empty(), request);
  WEFT_RETURN_IF_ERROR(parameters.status());
  LogIgnoredFields(parameters, "parameters.");

  ReadTensorRtSettings(inputs, generate);
  WEFT_RETURN_IF_ERROR(ReadReplyOptions(message, inputs, *text, request));
  WEFT_RETURN_IF_ERROR(inputs.status());
  if (const std::vector<std::string> unknown = inputs.unread_names(); !unknown.empty()) {
    return absl::InvalidArgumentError("the model has no input " + Quoted(unknown.front()));
  }
  if (!generate.max_tokens) generate.max_tokens = std::max(kDefaultMaxTokens, generate.min_tokens);
  generate.input = *std::move(text);
  return request;
}

}  // namespace weft::kserve
