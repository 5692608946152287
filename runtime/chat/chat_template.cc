#include "runtime/chat/chat_template.h"

#include <xxhash.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/conversation.h"
#include "runtime/chat/fallback_template.h"
#include "runtime/chat/jinja/strings.h"
#include "runtime/chat/jinja/template.h"
#include "runtime/chat/tools.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/text/folder_reader.h"
#include "runtime/text/tokenizer_config.h"

namespace weft {

using jinja::Dict;
using jinja::Template;
using jinja::Value;

struct ChatTemplate::Parts {
  struct Variant {
    absl::StatusOr<Template> compiled;
    TemplateHabits habits;
  };

  const Variant& VariantFor(const Chat& chat) const {
    const Value* variable = chat.variables.Find("tools");
    const bool has_tools = !chat.tools.empty() || (variable != nullptr && !variable->is_absent());
    return for_tools && has_tools ? *for_tools : standard;
  }

  Variant standard;
  std::optional<Variant> for_tools;
  Dict variables;  // What every rendering starts from.
  std::vector<std::string> markers;
  uint64_t digest = 0;
};

namespace {

using Sources = std::map<std::string, std::string>;  // By the template's name.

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

absl::Status Unusable(const absl::Status& cause) {
  return Invalid("the model's chat template cannot be used", cause,
                 "; send text, or start the server with --chat-template FILE");
}

absl::StatusOr<Template> CompileForModel(const std::string& source) {
  if (source.empty()) {
    return absl::InvalidArgumentError(
        "the model has no chat template; send text, or start the server with --chat-template FILE");
  }
  absl::StatusOr<Template> compiled = Template::Compile(source);
  if (compiled.ok()) return compiled;
  return Unusable(compiled.status());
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

absl::StatusOr<MarkedText> RenderChat(const Template& compiled, const TemplateHabits& habits,
                                      Dict variables, const Chat& chat, int64_t template_time) {
  WEFT_RETURN_IF_ERROR(AddVariables(chat, variables));
  WEFT_RETURN_IF_ERROR(AddConversation(chat, habits, variables));
  absl::StatusOr<MarkedText> prompt = compiled.Render(variables, template_time);
  if (!prompt.ok()) {
    return InvalidField(
        "chat", absl::StrCat("is refused by the chat template: ", prompt.status().message()));
  }
  if (chat.continue_final_message) return CutAtEndMark(*prompt, chat.messages.back().content);
  return prompt;
}

ChatTemplate::Parts::Variant Study(absl::StatusOr<Template> compiled, std::string_view source,
                                   const Dict& variables) {
  if (!compiled.ok()) return {std::move(compiled)};
  const TemplateHabits habits =
      TemplateHabits::Discover(source, [&](const Chat& chat, const TemplateHabits& tried) {
        const absl::StatusOr<MarkedText> prompt = RenderChat(*compiled, tried, variables, chat, 0);
        return prompt.ok() ? std::optional(prompt->bytes()) : std::nullopt;
      });
  return {std::move(compiled), habits};
}

absl::Status CheckToolsAreKnown(const Chat& chat, const TemplateHabits& habits) {
  if (habits.calls != nullptr) return absl::OkStatus();
  const auto refuse = [&](const std::string& field) {
    return InvalidField(
        field,
        absl::StrCat("is set, but the model's chat template ",
                     habits.writes_calls ? "writes calls in a syntax that Weft does not know"
                                         : "has no tools",
                     "; use another model, or start the server with --chat-template FILE"),
        Reason::kUnsupported);
  };
  if (!chat.tools.empty()) return refuse("chat.tools");
  for (size_t index = 0; index < chat.messages.size(); ++index) {
    if (habits.writes_calls || chat.messages[index].tool_calls.empty()) continue;
    return refuse(absl::StrCat("chat.messages[", index, "].tool_calls"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& model, const std::optional<std::filesystem::path>& file) {
  FolderReader files(model);  // In a GGUF file it finds none.
  WEFT_ASSIGN_OR_RETURN(const TokenizerConfig config, gguf::IsFile(model)
                                                          ? TokenizerConfig::ReadGguf(model)
                                                          : TokenizerConfig::Read(files));
  auto parts = std::make_unique<Parts>();
  for (const auto& [name, token] : config.named_tokens) {
    parts->variables.Set(name, Value::String(token.content, Trust::kTrusted));
    parts->digest = Hash(token.content, Hash(name, parts->digest));
  }
  parts->variables.Set("tools", Value::None());
  parts->variables.Set("documents", Value::None());

  Sources sources;
  absl::StatusOr<Template> standard;
  if (file) {
    WEFT_ASSIGN_OR_RETURN(sources["default"], ReadFile(*file));
    standard = Template::Compile(sources["default"]);
    if (!standard.ok()) return Invalid(file->string(), standard.status());
  } else {
    WEFT_ASSIGN_OR_RETURN(sources, ReadSources(files, config));
    const absl::StatusOr<std::string> source =
        sources["default"].empty() ? ReadFallbackTemplate(files) : sources["default"];
    sources["default"] = source.value_or("");
    standard = source.ok() ? CompileForModel(*source) : Unusable(source.status());
  }
  parts->standard = Study(std::move(standard), sources["default"], parts->variables);
  if (const auto named = sources.find("tool_use"); named != sources.end()) {
    parts->for_tools = Study(CompileForModel(named->second), named->second, parts->variables);
  }
  for (const auto& [name, source] : sources) {
    AddMarkers(source, parts->markers);
    parts->digest = Hash(source, Hash(name, parts->digest));
  }
  return std::make_unique<ChatTemplate>(std::move(parts));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

const absl::Status& ChatTemplate::status() const { return parts_->standard.compiled.status(); }

uint64_t ChatTemplate::digest() const { return parts_->digest; }

absl::StatusOr<MarkedText> ChatTemplate::Render(const Chat& chat, int64_t template_time) const {
  WEFT_RETURN_IF_ERROR(status());
  const auto& [compiled, habits] = parts_->VariantFor(chat);
  WEFT_RETURN_IF_ERROR(compiled.status());
  WEFT_RETURN_IF_ERROR(ValidateTools(chat));
  WEFT_RETURN_IF_ERROR(CheckToolsAreKnown(chat, habits));
  return RenderChat(*compiled, habits, parts_->variables, chat, template_time);
}

const TemplateHabits& ChatTemplate::HabitsFor(const Chat& chat) const {
  return parts_->VariantFor(chat).habits;
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(const Chat& chat, int64_t template_time,
                                                          const Tokenizer& tokenizer) const {
  WEFT_ASSIGN_OR_RETURN(const MarkedText prompt, Render(chat, template_time));
  return tokenizer.EncodeMarked(prompt, parts_->markers);
}

}  // namespace weft
