// `weft generate` and `weft chat`.
#include <unistd.h>

#include <chrono>
#include <future>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "server/cli/command.h"
#include "server/cli/server_address.h"
#include "server/log/log.h"

namespace weft {
namespace {

struct GenerateOptions {
  ServerAddress server;
  std::vector<std::string> prompts;
  bool chat = false;
  std::optional<std::string> system;
  v1::GenerateRequest request;  // All but the input.
};

std::vector<Flag> AppendRequestFlags(GenerateOptions& options, std::vector<Flag> flags) {
  v1::GenerateRequest* request = &options.request;
  v1::Sampling* sampling = request->mutable_sampling();
  flags.insert(flags.end(),
               {{"--adapter", "NAME", "The LoRA adapter to answer with [none]",
                 Store([=](const std::string& name) { request->set_model(name); }, ParseText)},
                {"--system", "TEXT", "A system message to start the chat with",
                 Store(options.system, ParseText)},
                {"--max-tokens", "N", "Most tokens in a reply [up to the context limit]",
                 Integer([=](int value) { request->set_max_tokens(value); }, 0)},
                {"--stop", "TEXT", "End a reply before this text; may be repeated",
                 Store([=](const std::string& text) { request->add_stop(text); }, ParseText),
                 Occurs::kAnyNumber},
                {"--temperature", "X", "0 always takes the likeliest token [the model's]",
                 Number([=](double value) { sampling->set_temperature(value); }, 0, 100)},
                {"--top-k", "N", "Keep the N likeliest tokens; 0 keeps all [the model's]",
                 Integer([=](int value) { sampling->set_top_k(value); }, 0)},
                {"--top-p", "X", "Keep the likeliest tokens that add up to X [the model's]",
                 Number([=](double value) { sampling->set_top_p(value); }, 0, 1)},
                {"--min-p", "X", "Drop tokens under X times the likeliest [the model's]",
                 Number([=](double value) { sampling->set_min_p(value); }, 0, 1)},
                {"--repetition-penalty", "X", "Above 1, discourages repeats [the model's]",
                 Number([=](double value) { sampling->set_repetition_penalty(value); }, 0.01, 100)},
                {"--seed", "N", "The same seed gives the same reply [random]",
                 Store([=](uint64_t value) { sampling->set_seed(value); }, ParseSeed)}});
  return options.server.AppendFlags(std::move(flags));
}

v1::ChatMessage& AddMessage(v1::GenerateRequest& request, const char* role,
                            const std::string& content) {
  v1::ChatMessage& message = *request.mutable_chat()->add_messages();
  message.set_role(role);
  message.set_content(content);
  return message;
}

v1::GenerateRequest NewChat(const GenerateOptions& options) {
  v1::GenerateRequest request = options.request;
  if (options.system) AddMessage(request, "system", *options.system);
  return request;
}

v1::GenerateRequest RequestFor(const GenerateOptions& options, const std::string& prompt) {
  v1::GenerateRequest request = NewChat(options);
  if (options.chat || options.system) {
    AddMessage(request, "user", prompt);
  } else {
    request.set_text(prompt);
  }
  return request;
}

struct Reply {
  std::string reasoning;
  std::string text;
  int tokens = 0;
};

// With `echo`, prints the reply as it comes. Reasoning goes to stderr, so that a pipe gets only the
// answer.
absl::StatusOr<Reply> Ask(const Client& client, const v1::GenerateRequest& request, bool echo) {
  Reply reply;
  const absl::StatusOr<v1::Usage> usage = client.Stream(request, [&](const v1::Choice& delta) {
    reply.reasoning += delta.reasoning();
    const bool ends_reasoning =
        !reply.reasoning.empty() && reply.text.empty() && !delta.text().empty();
    reply.text += delta.text();
    if (!echo) return;
    std::cerr << delta.reasoning() << (ends_reasoning ? "\n\n" : "");
    std::cout << delta.text() << std::flush;
  });
  if (echo && (usage.ok() || !reply.text.empty())) std::cout << '\n' << std::flush;
  if (!usage.ok()) return usage.status();
  reply.tokens = usage->completion_tokens();
  return reply;
}

// Prints the replies in the prompts' order. One that fails does not hide the others.
absl::Status AskAtOnce(const Client& client, const GenerateOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::future<absl::StatusOr<Reply>>> replies;
  replies.reserve(options.prompts.size());
  for (const std::string& prompt : options.prompts) {
    replies.push_back(std::async(std::launch::async, [&] {
      return Ask(client, RequestFor(options, prompt), /*echo=*/false);
    }));
  }
  absl::Status status;
  int tokens = 0;
  for (size_t i = 0; i < replies.size(); ++i) {
    const absl::StatusOr<Reply> reply = replies[i].get();
    if (!reply.ok()) {
      status.Update(absl::Status(reply.status().code(),
                                 absl::StrCat("prompt ", i + 1, ": ", reply.status().message())));
      continue;
    }
    std::cout << "> " << options.prompts[i] << '\n' << std::flush;
    if (!reply->reasoning.empty()) std::cerr << reply->reasoning << "\n\n";
    std::cout << reply->text << "\n\n" << std::flush;
    tokens += reply->tokens;
  }
  WEFT_RETURN_IF_ERROR(status);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << absl::StrFormat("%d requests, %d tokens in %.2f s: %.1f tokens/s\n", replies.size(),
                               tokens, time.count(), tokens / time.count());
  return absl::OkStatus();
}

absl::Status Generate(const GenerateOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Client client, options.server.Connect());
  if (options.prompts.size() > 1) return AskAtOnce(client, options);
  return Ask(client, RequestFor(options, options.prompts.front()), /*echo=*/true).status();
}

// The history grows only if the turn succeeds.
absl::Status TakeTurn(const Client& client, v1::GenerateRequest& history, const std::string& line) {
  if (!ParseText(line).ok()) return absl::InvalidArgumentError("that line is not valid UTF-8");
  v1::GenerateRequest request = history;
  AddMessage(request, "user", line);
  WEFT_ASSIGN_OR_RETURN(const Reply reply, Ask(client, request, /*echo=*/true));
  v1::ChatMessage& turn = AddMessage(request, "assistant", reply.text);
  if (!reply.reasoning.empty()) turn.set_reasoning(reply.reasoning);
  history = std::move(request);
  return absl::OkStatus();
}

absl::Status Converse(const GenerateOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Client client, options.server.Connect());
  if (!client.model().has_chat_template()) {
    return absl::FailedPreconditionError(
        absl::StrCat(client.model().name(), " has no chat template; use `weft generate`, or ",
                     "give `weft serve` one with --chat-template"));
  }
  const bool interactive = isatty(STDIN_FILENO);
  if (interactive) {
    std::cerr << "Chatting with " << client.model().name()
              << ". /reset starts over; /exit or Ctrl-D ends.\n";
  }
  v1::GenerateRequest history = NewChat(options);
  while (true) {
    if (interactive) std::cerr << "\n> ";
    std::string line;
    if (!std::getline(std::cin, line)) return absl::OkStatus();
    absl::StripTrailingAsciiWhitespace(&line);
    if (line == "/exit") return absl::OkStatus();
    if (line == "/reset") {
      history = NewChat(options);
    } else if (!line.empty()) {
      absl::Status status = TakeTurn(client, history, line);
      if (status.ok()) continue;
      if (!interactive) return status;
      Log(LogLevel::kError, std::string(status.message()));
    }
  }
}

}  // namespace

Command GenerateCommand() {
  const auto options = std::make_shared<GenerateOptions>();
  const Setter add_prompt =
      Store([=](const std::string& prompt) { options->prompts.push_back(prompt); }, ParseText);
  return {
      .name = "generate",
      .summary = "Stream a reply from a running server",
      .examples =
          "  weft generate \"Once upon a time\" --max-tokens 50\n"
          "  weft generate --chat \"Why is the sky blue?\" \"Name three rivers.\"",
      .flags = AppendRequestFlags(
          *options, {{"PROMPT", "", "Text to continue. Several run at once, and tokens/s is shown",
                      add_prompt, Occurs::kAtLeastOnce},
                     {"--chat", "", "Send each prompt as a user's message (implied by --system)",
                      Store(options->chat, ParseSwitch)}}),
      .run = [options] { return Generate(*options); }};
}

Command ChatCommand() {
  const auto options = std::make_shared<GenerateOptions>();
  return {.name = "chat",
          .summary = "Hold a conversation with a running server, a line a turn",
          .examples = "  weft chat --system \"Answer in one sentence.\"",
          .flags = AppendRequestFlags(*options, {}),
          .run = [options] { return Converse(*options); }};
}

}  // namespace weft
