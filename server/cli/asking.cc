#include "server/cli/asking.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"
#include "runtime/generator/validate.h"
#include "server/cli/reply_printer.h"
#include "server/log/log.h"

namespace weft {
namespace {

v1::GenerateRequest RequestFor(const AskingOptions& options, const std::string& prompt) {
  v1::GenerateRequest request = NewChat(options);
  if (options.chat || options.system) {
    AddMessage(request, "user", prompt);
  } else {
    request.set_text(prompt);
  }
  return request;
}

// `printer` may be null.
Reply Ask(const Respondent& respondent, const v1::GenerateRequest& request, ReplyPrinter* printer,
          const std::stop_token& stop) {
  Reply reply;
  bool is_cut = false;
  const auto take = [&](const v1::Choice& delta) {
    reply.reasoning += delta.reasoning();
    reply.text += delta.text();
    is_cut = delta.finish_reason() == v1::FINISH_REASON_LENGTH;
    if (printer != nullptr) printer->Print(delta.reasoning(), delta.text());
  };
  const absl::StatusOr<v1::Usage> usage = respondent.stream(request, take, stop);
  reply.status = usage.status();
  if (usage.ok()) {
    reply.tokens = usage->completion_tokens();
    reply.fills_context =
        is_cut && usage->prompt_tokens() + reply.tokens >= respondent.model.context_limit();
  } else {
    reply.fills_context = absl::StrContains(reply.status.message(), kContextWords);
  }
  return reply;
}

// Prints the replies in the prompts' order. One that fails does not hide the others.
absl::Status AskAtOnce(const Respondent& respondent, const AskingOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::future<Reply>> replies;
  replies.reserve(options.prompts.size());
  for (const std::string& prompt : options.prompts) {
    replies.push_back(std::async(std::launch::async, [&] {
      return Ask(respondent, RequestFor(options, prompt), nullptr, {});
    }));
  }
  absl::Status status;
  int tokens = 0;
  for (size_t i = 0; i < replies.size(); ++i) {
    const Reply reply = replies[i].get();
    if (!reply.status.ok()) {
      status.Update(absl::Status(reply.status.code(),
                                 absl::StrCat("prompt ", i + 1, ": ", reply.status.message())));
      continue;
    }
    std::cout << "> " << options.prompts[i] << '\n' << std::flush;
    ReplyPrinter printer;
    printer.Print(reply.reasoning, reply.text + "\n");
    printer.End(/*is_whole=*/true);
    tokens += reply.tokens;
  }
  WEFT_RETURN_IF_ERROR(status);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << absl::StrFormat("%d requests, %d tokens in %.2f s: %.1f tokens/s\n", replies.size(),
                               tokens, time.count(), tokens / time.count());
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> RequestFlags(AskingOptions& options) {
  v1::GenerateRequest* request = &options.request;
  v1::Sampling* sampling = request->mutable_sampling();
  return {{"--adapter", "NAME", "The LoRA adapter to answer with [none]",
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
           Store([=](uint64_t value) { sampling->set_seed(value); }, ParseSeed)}};
}

v1::ChatMessage& AddMessage(v1::GenerateRequest& request, const char* role,
                            const std::string& content) {
  v1::ChatMessage& message = *request.mutable_chat()->add_messages();
  message.set_role(role);
  message.set_content(content);
  return message;
}

v1::GenerateRequest NewChat(const AskingOptions& options) {
  v1::GenerateRequest request = options.request;
  if (options.system) AddMessage(request, "system", *options.system);
  return request;
}

Setter PromptSetter(AskingOptions& options) {
  return Store([&options](const std::string& text) { options.prompts.push_back(text); }, ParseText);
}

Respondent Respondent::At(const Client& client) {
  return {client.model(), std::bind_front(&Client::Stream, client)};
}

Reply AskAloud(const Respondent& respondent, const v1::GenerateRequest& request,
               const std::stop_token& stop) {
  ReplyPrinter printer;
  Reply reply = Ask(respondent, request, &printer, stop);
  printer.End(reply.status.ok());
  return reply;
}

absl::StatusOr<std::string> ReadStandardInput() {
  constexpr size_t kMostBytes = 4'000'000;  // With the settings, it fits in a request.
  std::string bytes(kMostBytes + 1, '\0');
  bytes.resize(std::cin.read(bytes.data(), std::ssize(bytes)).gcount());
  if (bytes.size() > kMostBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("standard input has over ", kMostBytes, " bytes"));
  }
  if (!ParseText(bytes).ok())
    return absl::InvalidArgumentError("standard input is not valid UTF-8");
  absl::string_view text = absl::StripPrefix(bytes, "\xEF\xBB\xBF");
  if (absl::ConsumeSuffix(&text, "\n")) absl::ConsumeSuffix(&text, "\r");
  if (text.empty()) return absl::InvalidArgumentError("standard input is empty");
  return std::string(text);
}

absl::Status AnswerPrompts(const Respondent& respondent, const AskingOptions& options) {
  if (options.prompts.size() > 1) return AskAtOnce(respondent, options);
  const Reply reply = AskAloud(respondent, RequestFor(options, options.prompts.front()));
  if (reply.status.ok() && reply.fills_context) {
    Log(LogLevel::kWarning, absl::StrCat("the reply ends here because the context of ",
                                         respondent.model.context_limit(), " tokens is full"));
  }
  return reply.status;
}

}  // namespace weft
