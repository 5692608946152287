#include "runtime/chat/chat_template.h"

#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/strings.h"
#include "runtime/chat/jinja/template.h"
#include "runtime/text/tokenizer_config.h"

namespace weft {

using jinja::Dict;
using jinja::Template;
using jinja::Value;

struct ChatTemplate::Parts {
  std::string source;
  absl::StatusOr<Template> standard;
  std::optional<absl::StatusOr<Template>> for_tools;
  Dict variables;  // What every rendering starts from.
};

namespace {

// Put after a final message that is to be continued, to find its end in the rendered text. Whether
// the space survives shows whether the template trims messages.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

absl::Status Invalid(const std::string& what, const absl::Status& cause, const char* remedy = "") {
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", cause.message(), remedy));
}

// Template files replace all the templates of tokenizer_config.json.
absl::Status ReadTemplateFiles(const std::filesystem::path& folder,
                               std::map<std::string, std::string>& templates) {
  std::map<std::string, std::string> found;
  for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    absl::StatusOr<std::string> source = ReadFile(folder / file);
    if (absl::IsNotFound(source.status())) continue;
    WEFT_ASSIGN_OR_RETURN(found[name], std::move(source));
  }
  if (!found.empty()) templates = std::move(found);
  return absl::OkStatus();
}

absl::StatusOr<Template> CompileForModel(const std::string& source) {
  absl::StatusOr<Template> compiled = Template::Compile(source);
  if (compiled.ok()) return compiled;
  return Invalid("the model's chat template cannot be used", compiled.status(),
                 "; send text, or start the server with --chat-template FILE");
}

absl::StatusOr<Value> MessageList(const Chat& chat) {
  if (chat.messages.empty()) return absl::InvalidArgumentError("chat.messages is empty");
  jinja::List list;
  for (const ChatMessage& message : chat.messages) {
    if (FindInvalidUtf8(message.role) || FindInvalidUtf8(message.content)) {
      return absl::InvalidArgumentError(
          absl::StrCat("chat.messages[", list.size(), "] is not valid UTF-8"));
    }
    const bool continued = chat.continue_final_message && &message == &chat.messages.back();
    Dict fields;
    fields.Set("role", Value::String(message.role));
    fields.Set("content", Value::String(message.content + std::string(continued ? kEndMark : "")));
    list.push_back(Value::Mapping(std::move(fields)));
  }
  return Value::Sequence(std::move(list));
}

absl::Status AddRequestVariables(const std::string& json, Dict& variables) {
  if (json.empty()) return absl::OkStatus();
  const absl::StatusOr<Dict> given = jinja::ParseVariables(json);
  if (!given.ok()) return Invalid("chat.template_variables must be a JSON object", given.status());
  for (const auto& [name, value] : given->entries()) {
    if (name.text() == "messages" || name.text() == "add_generation_prompt") {
      return absl::InvalidArgumentError("chat.template_variables cannot set " + name.text());
    }
    variables.Set(name, value);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CutAtEndMark(std::string_view text, std::string_view final_message) {
  const size_t mark = text.rfind(jinja::StripRight(kEndMark));
  const std::string_view content = jinja::StripRight(jinja::StripLeft(final_message));
  if (mark == std::string_view::npos || jinja::FindText(text, content) == std::string_view::npos) {
    return absl::InvalidArgumentError(
        "chat.continue_final_message is set, but the chat template drops or rewrites that message");
  }
  const std::string_view before = text.substr(0, mark);
  return std::string(text.substr(mark).starts_with(kEndMark) ? before : jinja::StripRight(before));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& folder, const std::optional<std::filesystem::path>& file) {
  WEFT_ASSIGN_OR_RETURN(TokenizerConfig config, TokenizerConfig::Read(folder));
  auto parts = std::make_unique<Parts>();
  for (const auto& [name, token] : config.named_tokens) {
    parts->variables.Set(name, Value::String(token.content));
  }
  parts->variables.Set("tools", Value::None());
  parts->variables.Set("documents", Value::None());

  if (file) {
    WEFT_ASSIGN_OR_RETURN(parts->source, ReadFile(*file));
    if (parts->source.starts_with(kByteOrderMark)) parts->source.erase(0, kByteOrderMark.size());
    parts->standard = Template::Compile(parts->source);
    if (!parts->standard.ok()) return Invalid(file->string(), parts->standard.status());
    return std::make_unique<ChatTemplate>(std::move(parts));
  }

  std::map<std::string, std::string>& sources = config.chat_templates;
  WEFT_RETURN_IF_ERROR(ReadTemplateFiles(folder, sources));
  if (sources.contains("tool_use")) parts->for_tools = CompileForModel(sources["tool_use"]);
  parts->source = sources["default"];
  if (parts->source.empty()) {
    parts->standard = absl::InvalidArgumentError(
        "the model has no chat template; send text, or start the server with --chat-template FILE");
  } else {
    parts->standard = CompileForModel(parts->source);
  }
  return std::make_unique<ChatTemplate>(std::move(parts));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

const absl::Status& ChatTemplate::status() const { return parts_->standard.status(); }

const std::string& ChatTemplate::source() const { return parts_->source; }

absl::StatusOr<std::string> ChatTemplate::Render(const Chat& chat, int64_t template_time) const {
  WEFT_RETURN_IF_ERROR(status());
  Dict variables = parts_->variables;
  WEFT_RETURN_IF_ERROR(AddRequestVariables(chat.template_variables, variables));
  WEFT_ASSIGN_OR_RETURN(Value messages, MessageList(chat));
  variables.Set("messages", std::move(messages));
  variables.Set("add_generation_prompt", Value::Bool(!chat.continue_final_message));

  const bool use_tools = parts_->for_tools && !variables.Find("tools")->is_absent();
  const absl::StatusOr<Template>& chosen = use_tools ? *parts_->for_tools : parts_->standard;
  WEFT_RETURN_IF_ERROR(chosen.status());
  absl::StatusOr<std::string> text = chosen->Render(variables, template_time);
  if (!text.ok()) return Invalid("the chat template refuses this chat", text.status());
  if (chat.continue_final_message) return CutAtEndMark(*text, chat.messages.back().content);
  return text;
}

}  // namespace weft
