// What `weft generate`, `weft chat` and `weft run` share: their requests, and showing a reply.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/command.h"
#include "server/grpc/client.h"

namespace weft {

struct AskingOptions {
  std::vector<std::string> prompts;
  bool chat = false;
  std::optional<std::string> system;
  v1::GenerateRequest request;  // All but the input.
};

std::vector<Flag> RequestFlags(AskingOptions& options);
Setter PromptSetter(AskingOptions& options);

// A model at a server, or in this process. Thread-safe.
struct Respondent {
  static Respondent At(const Client& client);

  v1::GetModelResponse model;
  // As Client::Stream.
  std::function<absl::StatusOr<v1::Usage>(const v1::GenerateRequest&, const Client::OnDelta&,
                                          std::stop_token)>
      stream;
};

struct Reply {
  absl::Status status;  // If it is not OK, the rest is what came before.
  std::string reasoning;
  std::string text;
  int tokens = 0;
  bool fills_context = false;
};

// Has only the system message, if there is one.
v1::GenerateRequest NewChat(const AskingOptions& options);
v1::ChatMessage& AddMessage(v1::GenerateRequest& request, const char* role,
                            const std::string& content);

// Prints the reply as it comes.
Reply AskAloud(const Respondent& respondent, const v1::GenerateRequest& request,
               const std::stop_token& stop = {});

// As one prompt, without the line break that `echo` and editors add at the end.
absl::StatusOr<std::string> ReadStandardInput();

// Prints the replies to the prompts.
absl::Status AnswerPrompts(const Respondent& respondent, const AskingOptions& options);

// Takes turns until the input ends.
absl::Status Converse(const Respondent& respondent, const AskingOptions& options);

}  // namespace weft
