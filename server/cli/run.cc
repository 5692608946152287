// `weft run`.
#include <poll.h>
#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/base/status.h"
#include "server/cli/asking.h"
#include "server/cli/loading.h"
#include "server/grpc/convert.h"
#include "server/log/log.h"

namespace weft {
namespace {

struct RunOptions {
  LoadingOptions loading;
  AskingOptions asking;
  bool raw = false;
  // On a terminal the bars are enough. Elsewhere the log's lines take their place.
  LogLevel log_level = isatty(STDERR_FILENO) ? LogLevel::kWarning : LogLevel::kInfo;
};

absl::StatusOr<v1::Usage> StreamFrom(Generator& generator, const v1::GenerateRequest& message,
                                     const Client::OnDelta& on_delta, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any woken;
  bool has_news = false;
  const auto wake = [&] {
    const std::lock_guard lock(mutex);
    has_news = true;
    woken.notify_one();
  };
  WEFT_ASSIGN_OR_RETURN(GenerateRequest request, FromProto(message));
  WEFT_ASSIGN_OR_RETURN(const auto generation, generator.Start(std::move(request), {wake}));
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex);
      woken.wait(lock, stop, [&] { return std::exchange(has_news, false); });
    }
    WEFT_ASSIGN_OR_RETURN(const std::optional<Chunk> chunk, generation->Poll());
    if (!chunk) continue;
    v1::GenerateResponse response;
    ToProto(*chunk, response);
    for (const v1::Choice& delta : response.choices()) on_delta(delta);
    if (response.has_usage()) return response.usage();
  }
  return absl::CancelledError("stopped");
}

// A program may inherit a pipe that nobody writes to or closes, so this does not wait for ever.
bool HasPipedInput() {
  constexpr int kPatienceMs = 2000;
  if (isatty(STDIN_FILENO)) return false;
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, kPatienceMs) > 0) return true;
  Log(LogLevel::kWarning,
      "standard input sent nothing in 2 s, and is left out; save a slow input to a file first, or "
      "add </dev/null if there is none");
  return false;
}

absl::StatusOr<std::string> WholePrompt(const std::vector<std::string>& given) {
  if (given.empty() || given[0] == "-") return ReadStandardInput();
  if (!HasPipedInput() || std::cin.peek() == EOF) return given[0];
  WEFT_ASSIGN_OR_RETURN(const std::string piped, ReadStandardInput());
  return given[0] + "\n\n" + piped;
}

absl::Status RunModel(RunOptions& options) {
  AskingOptions& asking = options.asking;
  if (options.raw && (asking.chat || asking.system)) {
    return absl::InvalidArgumentError("--raw cannot go with --chat or --system");
  }
  StartCommandLog(options.log_level);
  const bool converses = asking.prompts.empty() && isatty(STDIN_FILENO) && !options.raw;
  if (!converses) {
    WEFT_ASSIGN_OR_RETURN(std::string prompt, WholePrompt(asking.prompts));
    asking.prompts = {std::move(prompt)};
  }
  WEFT_ASSIGN_OR_RETURN(const auto generator, LoadGenerator(options.loading, /*allow_bar=*/true));
  // Someone who names one adapter means to use it.
  const std::vector<AdapterSource>& adapters = options.loading.generator.adapters.initial;
  if (asking.request.model().empty() && adapters.size() == 1) {
    asking.request.set_model(adapters[0].name);
  }
  WEFT_ASSIGN_OR_RETURN(const ModelInfo info, generator->Describe(asking.request.model()));
  Respondent respondent = {.stream = std::bind_front(StreamFrom, std::ref(*generator))};
  ToProto(info, respondent.model);

  if (converses) return Converse(respondent, asking);
  asking.chat |= info.has_chat_template && !options.raw;
  return AnswerPrompts(respondent, asking);
}

}  // namespace

Command RunCommand() {
  const auto options = std::make_shared<RunOptions>();
  const std::vector<Flag> own = {
      {"PROMPT", "", "A message, or - for standard input. With none, a terminal holds a chat",
       PromptSetter(options->asking)},
      {"--raw", "", "Continue the prompt as plain text, with no chat template",
       Store(options->raw, ParseSwitch)},
      {"--chat", "", "Fail if there is no chat template [use it if there is one]",
       Store(options->asking.chat, ParseSwitch)},
      LogLevelFlag("The least that is logged [warning on a terminal, or else info]",
                   options->log_level)};
  return {.name = "run",
          .summary = "Fetch and load a model, and then answer a prompt or chat",
          .examples =
              "  weft run HuggingFaceTB/SmolLM2-135M-Instruct\n"
              "  weft run HuggingFaceTB/SmolLM2-135M-Instruct \"Why is the sky blue?\"",
          .flags = Joined({ModelFlags(options->loading), own, RequestFlags(options->asking),
                           DeviceFlags(options->loading.generator)}),
          .run = [options] { return RunModel(*options); }};
}

}  // namespace weft
