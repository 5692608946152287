#include "runtime/generator/constraints.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/chat/reply_pattern.h"
#include "runtime/constraint/pattern.h"
#include "runtime/generator/sequence_specs.h"
#include "runtime/generator/validate.h"

namespace weft {
namespace {

std::optional<Pattern> AnswerPattern(const Constraint& constraint) {
  const std::string field = FieldOf(constraint);
  switch (constraint.kind) {
    case Constraint::Kind::kNone:
      break;
    case Constraint::Kind::kJsonSchema:
      return Pattern{Pattern::Json{.schema = constraint.text, .field = field}};
    case Constraint::Kind::kJsonObject:
      return Pattern{Pattern::Json{.schema = R"({"type":"object"})", .field = field}};
    case Constraint::Kind::kRegex:
      return Pattern{Pattern::Regex{constraint.text, field}};
    case Constraint::Kind::kGrammar:
      return Pattern{Pattern::Grammar{constraint.text, field}};
    case Constraint::Kind::kChoices: {
      Pattern::OneOf one_of;
      for (const std::string& text : constraint.choices) {
        one_of.choices.push_back({Pattern::Text{text}});
      }
      return Pattern{std::move(one_of)};
    }
  }
  return std::nullopt;
}

absl::Status Replay(const TokenIds& resumed, const MatcherSource& source) {
  if (resumed.empty()) return absl::OkStatus();
  const auto matcher = source();
  for (size_t index = 0; index < resumed.size(); ++index) {
    if (matcher->Accept(resumed[index])) continue;
    return InvalidField(absl::StrCat("resume_token_ids[", index, "]"),
                        absl::StrCat("is ", resumed[index],
                                     ", which the constraint or the tools do not allow there"));
  }
  return absl::OkStatus();
}

absl::StatusOr<MatcherSource> MatcherFor(const GenerateRequest& request, const ReplyPlan& plan,
                                         const ConstraintCompiler& compiler) {
  const std::optional<Pattern> pattern = ReplyPattern(plan, AnswerPattern(request.constraint));
  if (!pattern) return MatcherSource();
  if (request.ignore_eos) {
    return InvalidField("ignore_eos", "cannot be set with a constraint or tools, which must end");
  }
  if (request.stop_token_ids.empty()) {
    return InvalidField("stop_token_ids",
                        "is needed with a constraint or tools, since the model names no "
                        "end-of-sequence token");
  }
  WEFT_ASSIGN_OR_RETURN(MatcherSource source,
                        compiler.Compile(*pattern, request.stop_token_ids, CacheOwner(request)));
  WEFT_RETURN_IF_ERROR(Replay(request.resume_token_ids, source));
  return source;
}

}  // namespace

absl::StatusOr<std::vector<MatcherSource>> MatchersFor(
    const GenerateRequest& request, std::span<const std::shared_ptr<const ReplyPlan>> plans,
    const ConstraintCompiler& compiler) {
  std::vector<MatcherSource> sources(plans.size());
  for (size_t index = 0; index < plans.size(); ++index) {
    if (index > 0 && plans[index] == plans[index - 1]) {
      sources[index] = sources[index - 1];
      continue;
    }
    WEFT_ASSIGN_OR_RETURN(sources[index], MatcherFor(request, *plans[index], compiler));
  }
  return sources;
}

}  // namespace weft
