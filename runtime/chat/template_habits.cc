#include "runtime/chat/template_habits.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <vector>

#include "runtime/chat/reply_parser.h"
#include "runtime/chat/reply_plan.h"

namespace weft {
namespace {

using ToolsPlace = TemplateHabits::ToolsPlace;

// Words that no template has of its own.
constexpr char kQuestion[] = "TrialQuestion";
constexpr char kName[] = "trial_tool";
constexpr char kDescription[] = "TrialDescription";
constexpr char kFirst[] = "TrialFirst";
constexpr char kSecond[] = "TrialSecond";
constexpr char kThought[] = "TrialThought";

std::string ArgumentsWith(const std::string& value) { return R"({"key":")" + value + "\"}"; }

// A question, then a call for each of `values`, then their results.
Chat TrialChat(std::initializer_list<std::string> values) {
  Chat chat{.messages = {{"user", kQuestion}},
            .tools = {{kName, kDescription,
                       R"({"type": "object", "required": ["key"], "properties":
                           {"key": {"type": "string", "description": "Any."}}})"}}};
  if (values.size() > 0) chat.messages.push_back({"assistant"});
  for (const std::string& value : values) {
    const std::string id = "call_of_trial_" + std::to_string(chat.messages.size());
    chat.messages[1].tool_calls.push_back({id, kName, ArgumentsWith(value)});
    chat.messages.push_back({.role = "tool", .content = "Done.", .tool_call_id = id});
  }
  return chat;
}

// Whether `reply`, read in this format, gives back the trial's call.
bool HoldsTrialCall(std::string_view reply, const CallFormat& format) {
  const auto plan = ReplyPlan::For(TrialChat({}), {.calls = &format}, {});
  ReplyParser parser(std::make_shared<const ReplyPlan>(plan.value()), /*id_seed=*/0);
  ReplyEvents events;
  parser.Push({.text = std::string(reply)}, events);
  const std::vector<ToolCall> calls = events.calls();
  if (calls.empty()) return false;
  // What looks like a bare call may be the inside of some other syntax.
  if (format.syntaxes[0].is_bare && events.begin()->kind != ReplyEvent::Kind::kCall) return false;
  const absl::StatusOr<JsonNode> arguments = ParseJson(calls[0].arguments, JsonDialect::kStrict);
  return arguments.ok() && WriteJson(*arguments) == ArgumentsWith(kFirst);
}

class Trials {
 public:
  Trials(TemplateHabits& habits, const TemplateHabits::Renderer& render)
      : habits_(habits), render_(render) {}

  void FindSystemHabits() {
    Chat chat = TrialChat({});
    chat.messages = {{"system", kFirst},
                     {"user", kQuestion},
                     {"assistant", "Yes."},
                     {"system", kSecond},
                     {"user", "Why?"}};
    habits_.takes_one_system_message = !Shows(chat, {kFirst, kSecond});
  }

  // Says whether the template shows tools at all.
  bool FindToolHabits() {
    Chat chat = TrialChat({});
    const bool shows_tools = Choose(
        habits_.tools_place,
        {ToolsPlace::kVariable, ToolsPlace::kXmlVariable, ToolsPlace::kSystemMessage}, chat, kName);
    chat.tools = {{kName}};
    habits_.needs_whole_tools = shows_tools && !Shows(chat, {kName});
    return shows_tools;
  }

  void FindCallHabits(bool shows_tools) {
    const std::string prompt = render_(TrialChat({}), habits_).value_or("");
    if (FindWrittenCalls(prompt)) {
      habits_.takes_one_call = !Shows(TrialChat({kFirst, kSecond}), {kFirst, kSecond});
    } else if (shows_tools && !habits_.writes_calls) {
      const auto hinted = std::ranges::find_if(CallFormats(), [&](const CallFormat& format) {
        return !format.hint.empty() && prompt.find(format.hint) != std::string::npos;
      });
      if (hinted != CallFormats().end()) habits_.calls = &*hinted;
    }
  }

  // Templates keep reasoning only within a turn, so it is tried before a call.
  void FindReasoningHabits() {
    if (habits_.reasoning == nullptr || habits_.calls == nullptr) return;
    Chat chat = TrialChat({kFirst});
    chat.messages[1].reasoning = kThought;
    chat.reasoning_effort = "high";
    if (Shows(chat, {kThought})) {
      chat.messages[1].content = kSecond;
      habits_.takes_reasoning_or_content = !Shows(chat, {kThought});
    } else {
      // A template that knows nothing of parts may print them whole, without its markers.
      Choose(habits_.needs_reasoning_as_part, {true}, chat,
             std::string(habits_.reasoning->open) + kThought);
    }
  }

 private:
  bool Shows(const Chat& chat, std::initializer_list<std::string_view> words) const {
    const std::string text = render_(chat, habits_).value_or("");
    return std::ranges::all_of(words, [&](auto word) { return text.find(word) != text.npos; });
  }

  // Sets `habit` to the first option under which `chat` shows `word`, if there is one.
  template <typename Habit>
  bool Choose(Habit& habit, std::initializer_list<Habit> options, const Chat& chat,
              std::string_view word) {
    const Habit before = habit;
    for (const Habit option : options) {
      habit = option;
      if (Shows(chat, {word})) return true;
    }
    habit = before;
    return false;
  }

  // Tries each way to hand over a call, until the template writes one that can be read back.
  bool FindWrittenCalls(std::string_view prompt) {
    for (int way = 0; way < 8; ++way) {
      TemplateHabits tried = habits_;
      tried.writes_calls = true;
      tried.needs_short_ids = (way & 1) != 0;
      tried.needs_arguments_as_text = (way & 2) != 0;
      tried.needs_null_content = (way & 4) != 0;
      const std::string text = render_(TrialChat({kFirst}), tried).value_or("");
      const size_t question = text.find(kQuestion);
      if (question == std::string::npos || text.find(kFirst) == std::string::npos) continue;
      const std::string reply = text.substr(text.starts_with(prompt) ? prompt.size() : question);
      for (const CallFormat& format : CallFormats()) {
        if (!HoldsTrialCall(reply, format)) continue;
        habits_ = tried;
        habits_.calls = &format;
        return true;
      }
      if (!habits_.writes_calls) habits_ = tried;
    }
    return false;
  }

  TemplateHabits& habits_;
  const TemplateHabits::Renderer& render_;
};

}  // namespace

TemplateHabits TemplateHabits::Discover(std::string_view source, const Renderer& render) {
  TemplateHabits habits;
  for (const ReasoningSyntax& syntax : ReasoningSyntaxes()) {
    if (source.find(syntax.sign) == std::string_view::npos) continue;
    habits.reasoning = &syntax;
    break;
  }
  Trials trials(habits, render);
  trials.FindSystemHabits();
  trials.FindCallHabits(trials.FindToolHabits());
  trials.FindReasoningHabits();
  return habits;
}

}  // namespace weft
