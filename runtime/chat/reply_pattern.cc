#include "runtime/chat/reply_pattern.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/json_access.h"

namespace weft {
namespace {

using Mode = ToolChoice::Mode;
using Patterns = std::vector<Pattern>;
using Style = Pattern::Json::Style;

Pattern Text(std::string text) { return {Pattern::Text{std::move(text)}}; }
Pattern Sequence(Patterns parts) { return {Pattern::Sequence{std::move(parts)}}; }
Pattern Repeated(Patterns parts) { return {Pattern::Repeat{std::move(parts)}}; }
Pattern Optional(Patterns parts) { return {Pattern::Repeat{std::move(parts), 1}}; }
Pattern OneOf(Patterns choices) {
  if (choices.size() == 1) return std::move(choices[0]);
  return {Pattern::OneOf{std::move(choices)}};
}

// White space is bounded, or a model could write nothing else until its tokens run out.
Pattern Gap() { return {Pattern::Regex{"[ \\n]{0,2}"}}; }
Pattern Newlines(int least, int most) {
  if (most == 0) return Sequence({});
  return {Pattern::Regex{absl::StrCat("\\n{", least, ",", most, "}")}};
}

bool IsText(SymbolView symbols) { return std::ranges::all_of(symbols, IsCharacter); }

Pattern Spelled(SymbolView symbols) {
  Patterns parts;
  while (!symbols.empty()) {
    const size_t run = std::ranges::find_if_not(symbols, IsCharacter) - symbols.begin();
    if (run > 0) {
      parts.push_back(Text(CharactersOf(symbols.substr(0, run))));
    } else if (symbols[0] == kGap) {
      parts.push_back(Gap());
    } else if (symbols[0] == kIdCharacter) {
      parts.push_back({Pattern::Regex{"[A-Za-z0-9]"}});
    } else {
      parts.push_back({Pattern::Token{static_cast<int32_t>(symbols[0] - kFirstToken)}});
    }
    symbols.remove_prefix(std::max<size_t>(run, 1));
  }
  return Sequence(std::move(parts));
}

Pattern Written(const Marker& marker) {
  Patterns choices;
  for (const Symbols& spelling : marker.spellings()) choices.push_back(Spelled(spelling));
  return OneOf(std::move(choices));
}

// K=V, ...) with the required members first. Values are in JSON, which for strings, numbers, lists
// and dicts is Python's syntax too.
Pattern KeywordArguments(const ReplyPlan::Function& function) {
  const auto members = Members(Member(function.schema, "properties"));
  if (members.empty()) return Text(")");
  std::set<std::string> required;
  for (const JsonNode& name : Items(Member(function.schema, "required"))) {
    required.insert(WriteJson(name));
  }
  std::string definitions;
  for (const char* keyword : {"$defs", "definitions"}) {
    const JsonNode* found = Member(function.schema, keyword);
    if (found != nullptr) absl::StrAppend(&definitions, ",\"", keyword, "\":", WriteJson(*found));
  }

  const Pattern comma = Sequence({Text(","), Gap()});
  Patterns parts;
  Patterns optional;
  for (const JsonNode::Member& member : members) {
    std::string schema = WriteJson(member.node);
    if (schema.find(R"("$ref")") != std::string::npos)
      schema.insert(schema.size() - 1, definitions);
    Pattern pair =
        Sequence({Text(member.name + "="),
                  {Pattern::Json{std::move(schema), Style::kJson, function.strict,
                                 function.field + ".properties." + Printable(member.name)}}});
    if (!required.contains(JsonQuoted(member.name))) {
      optional.push_back(std::move(pair));
      continue;
    }
    if (!parts.empty()) parts.push_back(comma);
    parts.push_back(std::move(pair));
  }
  if (!optional.empty()) {
    const int count = static_cast<int>(optional.size());
    const Pattern any = OneOf(std::move(optional));
    const Pattern more{Pattern::Repeat{{comma, any}, count}};
    parts.push_back(parts.empty() ? Optional({any, more}) : more);
  }
  parts.push_back(Text(")"));
  return Sequence(std::move(parts));
}

Pattern Arguments(const ReplyPlan::Function& function, ArgumentStyle style) {
  const auto as = [&](Style json_style) -> Pattern {
    return {Pattern::Json{WriteJson(function.schema), json_style, function.strict, function.field}};
  };
  switch (style) {
    case ArgumentStyle::kQwen:
      return as(Style::kQwen);
    case ArgumentStyle::kGlm:
      return as(Style::kGlm);
    case ArgumentStyle::kDeepSeek:
      return as(Style::kDeepSeek);
    case ArgumentStyle::kGemma:
      return as(Style::kGemma);
    case ArgumentStyle::kPython:
      return KeywordArguments(function);
    default:
      return as(Style::kJson);
  }
}

Pattern RunOfCalls(const ReplyPlan& plan, const ReplyPlan::Calls& syntax) {
  Patterns functions;
  for (const ReplyPlan::Function& function : plan.functions) {
    functions.push_back(Sequence({Text(function.name), Written(syntax.after_name),
                                  Arguments(function, syntax.arguments.style)}));
  }
  const Pattern call = Sequence({OneOf(std::move(functions)), Written(syntax.after_arguments)});
  Patterns parts = {Written(syntax.open), Written(syntax.before_name), call};
  if (!plan.has_one_call && !syntax.next.spellings().empty()) {
    parts.push_back(Repeated({Written(syntax.next), call}));
  }
  parts.push_back(Written(syntax.close));
  return Sequence(std::move(parts));
}

// At least one. Nothing follows them, since the model has yet to see their results.
Pattern Calls(const ReplyPlan& plan) {
  Patterns runs;
  for (const ReplyPlan::Calls& syntax : plan.calls) runs.push_back(RunOfCalls(plan, syntax));
  Pattern run = OneOf(std::move(runs));
  if (plan.has_one_call || !plan.calls[0].next.spellings().empty()) return run;
  return Sequence({run, Repeated({Gap(), run})});
}

// Any text that opens no call and does not hold `end`, whether as special tokens or spelled out.
Pattern FreeText(const ReplyPlan& plan, const Marker& end = {}) {
  std::set<std::string> excluded(end.texts().begin(), end.texts().end());
  // XGrammar would also take a marker's special token for text, and then lose its place.
  const auto exclude_tokens = [&](std::initializer_list<const Marker*> markers) {
    for (const Marker* marker : markers) {
      for (const std::string_view token : marker->special_tokens()) excluded.emplace(token);
    }
  };
  exclude_tokens({&plan.reasoning_open, &plan.reasoning_close, &plan.answer_marks});
  for (const ReplyPlan::Calls& syntax : plan.calls) {
    exclude_tokens({&syntax.open, &syntax.after_name});
    for (const std::string_view open : syntax.open.texts()) {
      if (!syntax.is_bare) {
        excluded.emplace(open);
        continue;
      }
      for (const ReplyPlan::Function& function : plan.functions) {
        excluded.insert(std::string(open) + function.name + syntax.after_name.texts()[0][0]);
      }
    }
  }
  return {Pattern::FreeText{{excluded.begin(), excluded.end()}}};
}

// Reasoning and an answer that are both free.
Pattern Prose(const ReplyPlan& plan) {
  Patterns marks;
  for (const Marker* marker : {&plan.reasoning_open, &plan.reasoning_close, &plan.answer_marks}) {
    for (const Symbols& spelling : marker->spellings()) {
      if (!IsText(spelling)) marks.push_back(Spelled(spelling));
    }
  }
  if (marks.empty()) return FreeText(plan);
  return Sequence({FreeText(plan), Repeated({OneOf(std::move(marks)), FreeText(plan)})});
}

bool MayReason(const ReplyPlan& plan) { return !plan.reasoning_close.spellings().empty(); }

// Reasoning, up to and including `end`.
Pattern Reasoning(const ReplyPlan& plan, Pattern end) {
  Pattern rest = Sequence({FreeText(plan, plan.reasoning_close), std::move(end)});
  if (plan.starts_in_reasoning) return rest;
  return Optional({Newlines(0, 2), Written(plan.reasoning_open), std::move(rest)});
}

Pattern ThenCalls(const ReplyPlan& plan) {
  if (!MayReason(plan)) return Sequence({Gap(), Calls(plan)});
  return Sequence({Reasoning(plan, Optional({Written(plan.reasoning_close)})), Gap(), Calls(plan)});
}

bool MayStartWithNewline(const Pattern& answer) {
  if (const auto* text = std::get_if<Pattern::Text>(&answer.node)) {
    return text->text.starts_with('\n');
  }
  if (const auto* one_of = std::get_if<Pattern::OneOf>(&answer.node)) {
    return std::ranges::any_of(one_of->choices, MayStartWithNewline);
  }
  return !std::holds_alternative<Pattern::Json>(answer.node);
}

Pattern ThenAnswer(const ReplyPlan& plan, Pattern answer) {
  if (!MayReason(plan)) return answer;
  const Pattern mark =
      plan.answer_marks.spellings().empty() ? Sequence({}) : Optional({Written(plan.answer_marks)});
  // The parser drops this many. If fewer came, it would take the answer's own for them.
  const int own = plan.newlines_after_reasoning;
  Patterns end = {Written(plan.reasoning_close),
                  Newlines(MayStartWithNewline(answer) ? own : 0, own)};
  if (plan.has_channels) {
    return Sequence({Reasoning(plan, Sequence(std::move(end))), mark, std::move(answer)});
  }
  end.push_back(mark);
  return Sequence({Reasoning(plan, Sequence(std::move(end))), std::move(answer)});
}

}  // namespace

std::optional<Pattern> ReplyPattern(const ReplyPlan& plan, std::optional<Pattern> answer) {
  if (plan.mode == Mode::kRequired) return ThenCalls(plan);
  if (answer) {
    Pattern answered = ThenAnswer(plan, *std::move(answer));
    if (plan.mode == Mode::kNone) return answered;
    return OneOf({std::move(answered), ThenCalls(plan)});
  }
  if (plan.calls.empty()) return std::nullopt;
  if (plan.mode == Mode::kNone) return Prose(plan);
  return Sequence({Prose(plan), Optional({Calls(plan)})});
}

}  // namespace weft
