#include "runtime/chat/reply_plan.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/json_access.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

using Spacing = Marker::Spacing;

constexpr char kNoParameters[] =
    R"({"type":"object","properties":{},"additionalProperties":false})";

// Enough for any marker, spelled one byte at a time, and the white space after it.
constexpr size_t kPromptTailTokens = 64;

void PlanReasoning(const ReasoningSyntax& syntax, const ReplyPlan::Setting& setting,
                   ReplyPlan& plan) {
  std::string tail;
  for (const int32_t id : setting.prompt.last(std::min(setting.prompt.size(), kPromptTailTokens))) {
    tail += setting.tokenizer->TokenBytes(id);
  }
  absl::StripTrailingAsciiWhitespace(&tail);
  if (tail.ends_with(syntax.close) && !syntax.has_channels) return;
  plan.starts_in_reasoning = tail.ends_with(syntax.open);
  plan.reasoning_open = Marker({syntax.open}, Spacing::kExact, setting.tokenizer);
  plan.reasoning_close = Marker({syntax.close}, Spacing::kExact, setting.tokenizer);
  plan.newlines_after_reasoning = syntax.newlines_after;
  plan.answer_marks = Marker(syntax.answer_marks, Spacing::kExact, setting.tokenizer);
  plan.has_channels = syntax.has_channels;
}

ReplyPlan::Calls PlanCalls(const CallSyntax& syntax, const Tokenizer* tokenizer) {
  const auto loose = [&](const Spellings& spellings) {
    return Marker(spellings, Spacing::kLoose, tokenizer);
  };
  return {.open = Marker(syntax.open, Spacing::kExact, tokenizer),
          .before_name = loose(syntax.before_name),
          .after_name = loose(syntax.after_name),
          .arguments = ArgumentMarkers::For(syntax.style, tokenizer),
          .after_arguments = loose(syntax.after_arguments),
          .next = loose(syntax.next),
          .close = loose(syntax.close),
          .is_bare = syntax.is_bare};
}

// Arguments are an object, whether or not the schema says so.
absl::StatusOr<JsonNode> SchemaOf(const Tool& tool, const std::string& field) {
  absl::StatusOr<JsonNode> schema =
      ParseJson(tool.parameters.empty() ? "{}" : tool.parameters, JsonDialect::kStrict);
  if (!schema.ok()) return InvalidField(field, std::string(schema.status().message()));
  if (const JsonNode* type = Member(*schema, "type")) {
    if (WriteJson(*type) == R"("object")") return schema;
    return InvalidField(field + ".type", R"(must be "object")");
  }
  for (const char* keyword : {"$ref", "allOf", "anyOf", "oneOf"}) {
    if (Member(*schema, keyword) != nullptr) return schema;
  }
  const std::string text = WriteJson(*schema);
  return ParseJson(text == "{}" ? kNoParameters : R"({"type":"object",)" + text.substr(1),
                   JsonDialect::kStrict);
}

// In Python's syntax the grammar lists the members itself, and knows only these keywords for them.
absl::Status CheckKeywordArguments(const ReplyPlan::Function& function) {
  constexpr std::string_view kKnown[] = {"type",  "properties",  "required", "additionalProperties",
                                         "$defs", "definitions", "$schema",  "description",
                                         "title"};
  for (const auto& member : std::get<JsonNode::Object>(function.schema.value).members) {
    if (!function.strict || std::ranges::count(kKnown, member.name) > 0) continue;
    return InvalidField(absl::StrCat(function.field, ".", Printable(member.name)),
                        "cannot be enforced in this model's syntax for calls",
                        Reason::kUnsupported);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReplyPlan> ReplyPlan::For(const Chat& chat, const TemplateHabits& habits,
                                         const Setting& setting) {
  ReplyPlan plan{.answer_is_constrained = setting.answer_is_constrained};
  // The caller joins a continued message to its reply, and so needs every character of that.
  if (habits.reasoning != nullptr && !chat.continue_final_message) {
    PlanReasoning(*habits.reasoning, setting, plan);
  }
  if (chat.tools.empty() || habits.calls == nullptr) return plan;

  plan.mode = chat.tool_choice.mode;
  plan.has_one_call = habits.takes_one_call || !chat.parallel_tool_calls;
  for (const CallSyntax& syntax : habits.calls->syntaxes) {
    plan.calls.push_back(PlanCalls(syntax, setting.tokenizer));
  }
  const std::set<std::string_view> named(chat.tool_choice.names.begin(),
                                         chat.tool_choice.names.end());
  for (size_t index = 0; index < chat.tools.size(); ++index) {
    const Tool& tool = chat.tools[index];
    if (!named.empty() && !named.contains(tool.name)) continue;
    const std::string field = absl::StrCat("chat.tools[", index, "].parameters");
    WEFT_ASSIGN_OR_RETURN(JsonNode schema, SchemaOf(tool, field));
    plan.functions.push_back({tool.name, std::move(schema), tool.strict.value_or(false), field});
    if (plan.calls[0].arguments.style == ArgumentStyle::kPython) {
      WEFT_RETURN_IF_ERROR(CheckKeywordArguments(plan.functions.back()));
    }
  }
  std::ranges::sort(plan.functions, {}, &Function::name);
  return plan;
}

}  // namespace weft
