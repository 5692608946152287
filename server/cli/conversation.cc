// `weft chat`, and `weft run` with no prompt.
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"
#include "server/cli/asking.h"
#include "server/cli/interruption.h"
#include "server/cli/line_editor.h"
#include "server/log/log.h"

namespace weft {
namespace {

constexpr char kHelp[] = R"(/help    Show this.
/reset   Forget the conversation so far.
/exit    End the chat, as Ctrl-D does.
"""      Begin or end a message of several lines.
Ctrl-C   Stop a reply, or drop what you have typed.
Up, Down and Ctrl-R bring back earlier lines.
)";
constexpr char kQuotes[] = R"(""")";

using Message = std::optional<std::string>;  // Nothing at the end of the input.

absl::StatusOr<Message> ReadFromTerminal(LineEditor& editor) {
  std::cerr << '\n';
  WEFT_ASSIGN_OR_RETURN(Message message, editor.Read("> "));
  if (!message || !message->starts_with(kQuotes)) return message;
  std::string text(absl::StripPrefix(*message, kQuotes));
  while (!text.ends_with(kQuotes)) {
    WEFT_ASSIGN_OR_RETURN(Message line, editor.Read(". "));
    if (!line) return line;
    text += "\n" + *line;
  }
  return std::string(absl::StripAsciiWhitespace(absl::StripSuffix(text, kQuotes)));
}

Message ReadFromPipe() {
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  return std::string(absl::StripTrailingAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF")));
}

class Conversation {
 public:
  Conversation(const Respondent& respondent, const AskingOptions& options, bool is_interactive)
      : respondent_(respondent),
        start_(NewChat(options)),
        history_(start_),
        is_interactive_(is_interactive) {}

  absl::Status Take(const std::string& message) {
    if (message == "/reset") {
      history_ = start_;
    } else if (message == "/help") {
      std::cerr << kHelp;
    } else if (is_interactive_ && message.starts_with('/') &&
               message.find_first_of(" /\n", 1) == std::string::npos) {
      return absl::InvalidArgumentError("there is no command " + message + "; /help lists them");
    } else if (!message.empty()) {
      return TakeTurn(message);
    }
    return absl::OkStatus();
  }

 private:
  // The history grows only if the turn gives an answer, or the start of one that was stopped.
  absl::Status TakeTurn(const std::string& message) {
    if (!ParseText(message).ok()) return absl::InvalidArgumentError("that line is not valid UTF-8");
    v1::GenerateRequest request = history_;
    AddMessage(request, "user", message);
    std::optional<Interruption> interruption;
    if (is_interactive_) interruption.emplace();
    const Reply reply =
        AskAloud(respondent_, request, interruption ? interruption->token() : std::stop_token());
    if (!reply.status.ok() && interruption && interruption->has_come()) {
      std::cerr << "(stopped)\n";
      if (reply.text.empty()) return absl::OkStatus();
    } else if (reply.fills_context && !reply.status.ok()) {
      return absl::InvalidArgumentError(FullContext());
    } else {
      WEFT_RETURN_IF_ERROR(reply.status);
    }
    if (reply.fills_context) Log(LogLevel::kWarning, FullContext());
    v1::ChatMessage& turn = AddMessage(request, "assistant", reply.text);
    if (!reply.reasoning.empty()) turn.set_reasoning(reply.reasoning);
    history_ = std::move(request);
    return absl::OkStatus();
  }

  std::string FullContext() const {
    return absl::StrCat("the context of ", respondent_.model.context_limit(),
                        " tokens is full; type /reset to start over, or load the model with a "
                        "larger --max-context if it has room for one");
  }

  const Respondent& respondent_;
  const v1::GenerateRequest start_;
  v1::GenerateRequest history_;
  const bool is_interactive_;
};

}  // namespace

absl::Status Converse(const Respondent& respondent, const AskingOptions& options) {
  const v1::GetModelResponse& model = respondent.model;
  if (!model.has_chat_template()) {
    return absl::FailedPreconditionError(
        absl::StrCat(model.name(), " has no chat template; give it a prompt to continue, or load ",
                     "it with --chat-template"));
  }
  std::optional<LineEditor> editor;
  if (isatty(STDIN_FILENO)) {
    std::signal(SIGINT, SIG_IGN);  // Between a message and its reply, there is nothing to stop.
    editor.emplace();
    const std::string& adapter = options.request.model();
    std::cerr << "Chatting with " << (adapter.empty() ? model.name() : adapter)
              << ". Type /help for help, or /exit to end.\n";
  }
  Conversation conversation(respondent, options, editor.has_value());
  while (true) {
    const absl::StatusOr<Message> read = editor ? ReadFromTerminal(*editor) : ReadFromPipe();
    const Message message = read.value_or("");  // Ctrl-C drops what was typed.
    if (!message || *message == "/exit") return absl::OkStatus();
    absl::Status status = conversation.Take(*message);
    if (status.ok()) continue;
    if (!editor) return status;
    Log(LogLevel::kError, std::string(status.message()));
  }
}

}  // namespace weft
