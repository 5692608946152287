#include "server/openai/tools.h"

#include "absl/strings/str_cat.h"
#include "server/json/field_names.h"

namespace weft::openai {
namespace {

// Chat Completions puts the details in a member that is named after the type. Responses is flat.
JsonField DetailsOf(const JsonField& object, const char* type) {
  return object[type].is_set() ? object[type] : object;
}

ToolChoice::Mode ReadMode(const JsonField& mode) {
  const auto word = mode.Or<std::string>("auto");
  if (word == "none") return ToolChoice::Mode::kNone;
  if (word == "required") return ToolChoice::Mode::kRequired;
  if (word != "auto") RefuseKind(mode, "none, auto or required");
  return ToolChoice::Mode::kAuto;
}

std::string ReadChosenName(const JsonField& entry) {
  const auto type = entry["type"].Or<std::string>("function");
  // Only Responses has custom tools, and it is flat.
  if (type != "function" && (type != "custom" || !entry["name"].is_set())) {
    RefuseKind(entry["type"], "function");
  }
  return ReadFunctionName(DetailsOf(entry, "function"));
}

ToolChoice ReadAllowedTools(const JsonField& allowed) {
  ToolChoice choice = {ReadMode(allowed["mode"])};
  for (const JsonField& entry : allowed["tools"].items()) {
    choice.names.push_back(ReadChosenName(entry));
  }
  if (!choice.names.empty()) return choice;
  if (choice.mode == ToolChoice::Mode::kRequired) {
    allowed["tools"].Refuse("is empty, but a call is required");
  }
  return {ToolChoice::Mode::kNone};
}

}  // namespace

void ReadToolChoice(const JsonField& body, Chat& chat) {
  body["parallel_tool_calls"].Read(chat.parallel_tool_calls);
  const JsonField choice = body["tool_choice"];
  if (!choice.is_object()) {
    chat.tool_choice = {ReadMode(choice)};
  } else if (choice["type"].Or(std::string()) == "allowed_tools") {
    chat.tool_choice = ReadAllowedTools(DetailsOf(choice, "allowed_tools"));
  } else {
    chat.tool_choice = {ToolChoice::Mode::kRequired, {ReadChosenName(choice)}};
    chat.parallel_tool_calls = false;  // A named function is called exactly once.
  }
}

std::string ReadFunctionName(const JsonField& entry) {
  return QualifiedName(entry["namespace"].Or(std::string()), entry["name"].Required<std::string>());
}

// As vLLM joins them.
std::string QualifiedName(const std::string& space, const std::string& name) {
  return space.empty() ? name : absl::StrCat(space, "__", name);
}

}  // namespace weft::openai
