#include "server/openai/responses_request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/chat/template_variables.h"
#include "server/json/chat_fields.h"
#include "server/json/constraints.h"
#include "server/json/field_names.h"
#include "server/json/settings.h"
#include "server/openai/custom_input.h"
#include "server/openai/tools.h"

namespace weft::openai {
namespace {

constexpr std::string_view kResponsesFields[] = {
    "input",     "instructions", "max_output_tokens", "parallel_tool_calls",
    "reasoning", "stream",       "temperature",       "tool_choice",
    "tools",     "top_p"};

// Each with the JSON that stands for it if the request has none.
constexpr std::pair<const char*, const char*> kEchoedFields[] = {
    {"instructions", "null"}, {"max_output_tokens", "null"},
    {"metadata", "{}"},       {"parallel_tool_calls", "true"},
    {"reasoning", "null"},    {"temperature", "null"},
    {"text", "{}"},           {"tool_choice", "\"auto\""},
    {"tools", "[]"},          {"top_p", "null"}};

// Builds a chat from `input`, where one turn of the assistant is several items in a row.
class ItemReader {
 public:
  ItemReader(Chat& chat, FieldPaths& paths) : chat_(chat), paths_(paths) {}

  ChatMessage& NewTurn(std::string role, const JsonField& source) {
    return AddTurn(std::move(role), source, chat_, paths_);
  }

  void Read(const JsonField& item) {
    const auto type = item["type"].Or<std::string>("message");
    if (type == "message") return ReadMessage(item);
    if (type == "reasoning") return ReadReasoning(item);
    if (type == "function_call") return ReadCall(item);
    if (type == "custom_tool_call") return ReadCustomCall(item);
    if (type == "function_call_output" || type == "custom_tool_call_output")
      return ReadResult(item);
    if (type == "input_image" || type == "input_audio" || type == "input_file")
      RefuseMedia(item["type"]);
    RefuseKind(item["type"],
               "a message, reasoning, or a function's or custom tool's call or output");
  }

 private:
  ChatMessage* open_turn() {
    const bool is_open = !chat_.messages.empty() && chat_.messages.back().role == "assistant";
    return is_open ? &chat_.messages.back() : nullptr;
  }

  void ReadMessage(const JsonField& item) {
    std::string role = ReadRole(item["role"]);
    ChatMessage* turn = role == "assistant" ? open_turn() : nullptr;
    if (turn == nullptr || (!turn->content.empty() && turn->tool_calls.empty())) {
      turn = &NewTurn(std::move(role), item);
    }
    AppendPart(ReadContent(item["content"]), turn->content);
  }

  void ReadReasoning(const JsonField& item) {
    const JsonField parts = item["content"].is_empty() ? item["summary"] : item["content"];
    if (parts.is_empty()) return;  // Another server's, which only it can read.
    AppendReasoning(ReadContent(parts), open_turn() ? *open_turn() : NewTurn("assistant", item));
  }

  void ReadCall(const JsonField& item) {
    if (!open_turn()) NewTurn("assistant", item);
    AddPastCall({item["call_id"].Required<std::string>(), ReadFunctionName(item)},
                item["arguments"], chat_, paths_);
  }

  void ReadCustomCall(const JsonField& item) {
    ReadCall(item);
    chat_.messages.back().tool_calls.back().arguments =
        Json::Object().Add(kCustomArgument, item["input"].Required<std::string>()).text();
  }

  void ReadResult(const JsonField& item) {
    ChatMessage& turn = NewTurn("tool", item);
    turn.tool_call_id = item["call_id"].Required<std::string>();
    turn.content = ReadContent(item["output"]);
  }

  Chat& chat_;
  FieldPaths& paths_;
};

void ReadInput(const JsonField& body, Chat& chat, FieldPaths& paths) {
  ItemReader reader(chat, paths);
  if (const JsonField instructions = body["instructions"]; !instructions.is_empty()) {
    instructions.Read(reader.NewTurn("system", instructions).content);
  }
  const JsonField input = body["input"];
  paths.Add("chat.messages", input.path());
  if (!input.is_list()) reader.NewTurn("user", input).content = input.Required<std::string>();
  for (size_t index = 0; input.is_list() && index < input.size() && body.status().ok(); ++index) {
    reader.Read(input.item(index));
  }
}

// A grammar for the text is shown to the model, but not enforced.
void DescribeCustomTool(const JsonField& custom, Tool& tool) {
  std::string about = "The tool's input, as plain text.";
  if (const JsonField format = custom["format"]; format["definition"].is_set()) {
    absl::StrAppend(&about, " It must follow this ", format["syntax"].Required<std::string>(),
                    " grammar:\n", format["definition"].Or(std::string()));
  }
  const Json input = Json::Object().Add("type", "string").Add("description", about);
  tool.parameters = Json::Object()
                        .Add("type", "object")
                        .Add("properties", Json::Object().Add(kCustomArgument, input))
                        .Add("required", Json::List().Add(kCustomArgument))
                        .Add("additionalProperties", false)
                        .text();
}

// Codex always sends tools that only OpenAI can run, so those are left out and not refused.
void ReadFunctions(const JsonField& tools, const std::string& space, Chat& chat,
                   ResponsesRequest& request) {
  for (size_t index = 0; index < tools.size() && tools.status().ok(); ++index) {
    const JsonField tool = tools.item(index);
    const auto type = tool["type"].Required<std::string>();
    if (type == "namespace" && space.empty()) {
      ReadFunctions(tool["tools"], tool["name"].Required<std::string>(), chat, request);
    }
    if (type != "function" && type != "custom") continue;
    AddTool(tool, "parameters", chat, request.order.paths);
    if (type == "custom") DescribeCustomTool(tool, chat.tools.back());
    std::string& name = chat.tools.back().name;
    request.tools[QualifiedName(space, name)] = {space, name, type == "custom"};
    name = QualifiedName(space, name);
  }
}

void RefuseUnsupportedInResponses(const JsonField& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt", "background"}) {
    if (body[name].is_neutral(0)) continue;
    body[name].Refuse("is not supported, since nothing is stored; send the whole history as input",
                      Reason::kUnsupported);
  }
  RefuseInFavorOf("reasoning.effort", body["reasoning_effort"]);
  const JsonField verbosity = body["text"]["verbosity"];
  RefuseIf(verbosity.Or<std::string>("medium") != "medium", verbosity);
}

void ReadLogprobs(const JsonField& body, const Chat& chat, GenerateRequest& request) {
  const auto included = body["include"].Or(std::vector<std::string>());
  body["top_logprobs"].Read(request.top_logprobs);
  request.logprobs =
      request.top_logprobs != 0 || std::ranges::count(included, "message.output_text.logprobs") > 0;
  if (!request.logprobs || chat.tools.empty()) return;
  // Only a message has a place for them, and nothing says which tokens are a call's.
  body[request.top_logprobs != 0 ? "top_logprobs" : "include"].Refuse(
      "asks for logprobs, which beside tools only /v1/chat/completions gives",
      Reason::kUnsupported);
}

}  // namespace

absl::StatusOr<ResponsesRequest> ParseResponsesRequest(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  ResponsesRequest request;
  Order& order = request.order;
  RefuseUnsupportedInResponses(body);
  ReadSingleChatSettings(body, order);
  body["max_output_tokens"].Read(order.request.max_tokens);
  order.paths.Add("max_tokens", "max_output_tokens");
  ReadFlatFormat(body["text"]["format"], order);

  Chat chat = {.variables = ReadTemplateVariables(body["chat_template_kwargs"]),
               .reasoning_effort = body["reasoning"]["effort"].Or(std::string())};
  order.paths.Add("chat.reasoning_effort", "reasoning.effort");
  ReadInput(body, chat, order.paths);
  ReadFunctions(body["tools"], "", chat, request);
  ReadToolChoice(body, chat);
  ReadLogprobs(body, chat, order.request);
  order.request.inputs.emplace_back(std::move(chat));

  for (const auto& [name, unset] : kEchoedFields) {
    request.echo.Add(name, Json::Verbatim(body[name].is_set() ? body[name].ToText() : unset));
  }
  RefuseNearMisses(body, kResponsesFields);
  WEFT_RETURN_IF_ERROR(body.status());
  LogIgnoredFields(body);
  return request;
}

}  // namespace weft::openai
