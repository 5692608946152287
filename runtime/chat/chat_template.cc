#include "runtime/chat/chat_template.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/strings.h"
#include "runtime/chat/jinja/template.h"
#include "runtime/text/folder_reader.h"
#include "runtime/text/tokenizer_config.h"

namespace weft {

using jinja::Dict;
using jinja::Template;
using jinja::Value;

struct ChatTemplate::Parts {
  absl::StatusOr<Template> standard;
  std::optional<absl::StatusOr<Template>> for_tools;
  Dict variables;  // What every rendering starts from.
  std::vector<std::string> markers;
  uint64_t digest = 0;
};

namespace {

using Sources = std::map<std::string, std::string>;  // By the template's name.

// Put after a final message that is to be continued, to find its end in the rendered text. Whether
// the space survives shows whether the template trims messages.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Some templates spell a special token as '<|' + role + '|>'. These roles are trusted so that they
// still can, while a role such as "end" stays text.
constexpr std::array<std::string_view, 10> kKnownRoles = {
    "system", "developer",     "user",     "assistant", "model",
    "tool",   "tool_response", "function", "ipython",   "observation"};

absl::Status Invalid(const std::string& what, const absl::Status& cause, const char* remedy = "") {
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", cause.message(), remedy));
}

// Template files replace all the templates of tokenizer_config.json.
absl::StatusOr<Sources> ReadSources(FolderReader& files, const TokenizerConfig& config) {
  Sources found;
  for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                   {"default", "additional_chat_templates/default.jinja"},
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (!files.Has(file)) continue;
    WEFT_ASSIGN_OR_RETURN(found[name], files.Read(file));
  }
  return found.empty() ? config.chat_templates : found;
}

absl::StatusOr<Template> CompileForModel(const std::string& source) {
  if (source.empty()) {
    return absl::InvalidArgumentError(
        "the model has no chat template; send text, or start the server with --chat-template FILE");
  }
  absl::StatusOr<Template> compiled = Template::Compile(source);
  if (compiled.ok()) return compiled;
  return Invalid("the model's chat template cannot be used", compiled.status(),
                 "; send text, or start the server with --chat-template FILE");
}

// What a template writes between angle brackets and bars. DeepSeek's tokenizers do not call such
// tokens special, though <｜User｜> opens a turn.
void AddMarkers(std::string_view source, std::vector<std::string>& markers) {
  constexpr size_t kLongest = 64;
  for (size_t at = 0; at < source.size(); ++at) {
    const std::string_view ahead = source.substr(at, kLongest);
    if (!ahead.starts_with("<|") && !ahead.starts_with("<｜")) continue;
    const size_t end = ahead.find('>');
    if (end != std::string_view::npos) markers.emplace_back(ahead.substr(0, end + 1));
  }
}

uint64_t Hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

absl::StatusOr<Value> MessageList(const Chat& chat) {
  if (chat.messages.empty()) {
    return InvalidField("chat.messages", "is empty; it must have at least 1 message");
  }
  jinja::List list;
  for (const ChatMessage& message : chat.messages) {
    const bool continued = chat.continue_final_message && &message == &chat.messages.back();
    const bool is_known = std::ranges::find(kKnownRoles, message.role) != kKnownRoles.end();
    Dict fields;
    fields.Set("role", Value::String(message.role, is_known ? Trust::kTrusted : Trust::kUntrusted));
    fields.Set("content", Value::String(message.content + std::string(continued ? kEndMark : "")));
    if (message.name) fields.Set("name", Value::String(*message.name));
    if (message.reasoning) fields.Set("reasoning_content", Value::String(*message.reasoning));
    for (const auto& [key, value] : fields.entries()) {
      if (!FindInvalidUtf8(value.text())) continue;
      return InvalidField(absl::StrCat("chat.messages[", list.size(), "]"), "is not valid UTF-8");
    }
    list.push_back(Value::Mapping(std::move(fields)));
  }
  return Value::Sequence(std::move(list));
}

absl::Status AddVariables(const Chat& chat, Dict& variables) {
  for (const char* name : {"messages", "add_generation_prompt"}) {
    if (chat.variables.Find(name) == nullptr) continue;
    return InvalidField("chat.template_variables", absl::StrCat("cannot set ", name));
  }
  for (const auto& [name, value] : chat.variables.entries()) variables.Set(name, value);
  if (FindInvalidUtf8(chat.reasoning_effort)) {
    return InvalidField("chat.reasoning_effort", "is not valid UTF-8");
  }
  if (!chat.reasoning_effort.empty()) {
    variables.Set("reasoning_effort", Value::String(chat.reasoning_effort));
    // As in vLLM, since many templates know only this switch.
    if (chat.variables.Find("enable_thinking") == nullptr) {
      variables.Set("enable_thinking", Value::Bool(chat.reasoning_effort != "none"));
    }
  }
  WEFT_ASSIGN_OR_RETURN(Value messages, MessageList(chat));
  variables.Set("messages", std::move(messages));
  variables.Set("add_generation_prompt", Value::Bool(!chat.continue_final_message));
  return absl::OkStatus();
}

absl::StatusOr<MarkedText> CutAtEndMark(const MarkedText& prompt, std::string_view final_message) {
  const std::string_view text = prompt.bytes();
  const size_t mark = text.rfind(jinja::StripRight(kEndMark));
  const std::string_view content = jinja::StripRight(jinja::StripLeft(final_message));
  if (mark == std::string_view::npos || jinja::FindText(text, content) == std::string_view::npos) {
    return InvalidField("chat.continue_final_message",
                        "is set, but the chat template drops or rewrites that message");
  }
  const std::string_view before = text.substr(0, mark);
  return prompt.Part(text.substr(mark).starts_with(kEndMark) ? before : jinja::StripRight(before));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& folder, const std::optional<std::filesystem::path>& file) {
  FolderReader files(folder);
  WEFT_ASSIGN_OR_RETURN(const TokenizerConfig config, TokenizerConfig::Read(files));
  auto parts = std::make_unique<Parts>();
  for (const auto& [name, token] : config.named_tokens) {
    parts->variables.Set(name, Value::String(token.content, Trust::kTrusted));
    parts->digest = Hash(token.content, Hash(name, parts->digest));
  }
  parts->variables.Set("tools", Value::None());
  parts->variables.Set("documents", Value::None());

  Sources sources;
  if (file) {
    WEFT_ASSIGN_OR_RETURN(sources["default"], ReadFile(*file));
    parts->standard = Template::Compile(sources["default"]);
    if (!parts->standard.ok()) return Invalid(file->string(), parts->standard.status());
  } else {
    WEFT_ASSIGN_OR_RETURN(sources, ReadSources(files, config));
    parts->standard = CompileForModel(sources["default"]);
    if (sources.contains("tool_use")) parts->for_tools = CompileForModel(sources["tool_use"]);
  }
  for (const auto& [name, source] : sources) {
    AddMarkers(source, parts->markers);
    parts->digest = Hash(source, Hash(name, parts->digest));
  }
  return std::make_unique<ChatTemplate>(std::move(parts));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

const absl::Status& ChatTemplate::status() const { return parts_->standard.status(); }

uint64_t ChatTemplate::digest() const { return parts_->digest; }

absl::StatusOr<MarkedText> ChatTemplate::Render(const Chat& chat, int64_t template_time) const {
  Dict variables = parts_->variables;
  WEFT_RETURN_IF_ERROR(AddVariables(chat, variables));
  WEFT_RETURN_IF_ERROR(status());
  const bool use_tools = parts_->for_tools && !variables.Find("tools")->is_absent();
  const absl::StatusOr<Template>& chosen = use_tools ? *parts_->for_tools : parts_->standard;
  WEFT_RETURN_IF_ERROR(chosen.status());
  absl::StatusOr<MarkedText> prompt = chosen->Render(variables, template_time);
  if (!prompt.ok()) {
    return InvalidField(
        "chat", absl::StrCat("is refused by the chat template: ", prompt.status().message()));
  }
  if (chat.continue_final_message) return CutAtEndMark(*prompt, chat.messages.back().content);
  return prompt;
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(const Chat& chat, int64_t template_time,
                                                          const Tokenizer& tokenizer) const {
  WEFT_ASSIGN_OR_RETURN(const MarkedText prompt, Render(chat, template_time));
  return tokenizer.EncodeMarked(prompt, parts_->markers);
}

}  // namespace weft
