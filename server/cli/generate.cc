// `weft generate` and `weft chat`.
#include <algorithm>
#include <memory>

#include "runtime/base/status.h"
#include "server/cli/asking.h"
#include "server/cli/server_address.h"

namespace weft {
namespace {

struct GenerateOptions {
  ServerAddress server;
  AskingOptions asking;
};

absl::Status Generate(const Respondent& respondent, AskingOptions options) {
  if (std::ranges::count(options.prompts, "-") > 0) {
    WEFT_ASSIGN_OR_RETURN(const std::string text, ReadStandardInput());
    std::ranges::replace(options.prompts, "-", text);
  }
  return AnswerPrompts(respondent, options);
}

template <auto kTalk>
absl::Status TalkToServer(const GenerateOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Client client, options.server.Connect());
  return kTalk(Respondent::At(client), options.asking);
}

}  // namespace

Command GenerateCommand() {
  const auto options = std::make_shared<GenerateOptions>();
  const std::vector<Flag> own = {
      {"PROMPT", "", "Text to continue, or - for standard input. Several run at once",
       PromptSetter(options->asking), Occurs::kAtLeastOnce},
      {"--chat", "", "Send each prompt as a user's message (implied by --system)",
       Store(options->asking.chat, ParseSwitch)}};
  return {.name = "generate",
          .summary = "Stream a reply from a running server",
          .examples =
              "  weft generate \"Once upon a time\" --max-tokens 50\n"
              "  weft generate --chat \"Why is the sky blue?\" \"Name three rivers.\"\n"
              "  weft generate --chat - < question.txt",
          .flags = options->server.AppendFlags(Joined({own, RequestFlags(options->asking)})),
          .run = [options] { return TalkToServer<Generate>(*options); }};
}

Command ChatCommand() {
  const auto options = std::make_shared<GenerateOptions>();
  return {.name = "chat",
          .summary = "Hold a conversation with a running server",
          .examples = "  weft chat --system \"Answer in one sentence.\"",
          .flags = options->server.AppendFlags(RequestFlags(options->asking)),
          .run = [options] { return TalkToServer<Converse>(*options); }};
}

}  // namespace weft
