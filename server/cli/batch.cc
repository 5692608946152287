// `weft batch`.
#include <csignal>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "server/batch/job.h"
#include "server/cli/command.h"
#include "server/cli/loading.h"
#include "server/cli/progress.h"

namespace weft {
namespace {

struct BatchOptions {
  LoadingOptions loading;
  batch::JobOptions job;
};

absl::Status RunBatch(BatchOptions& options) {
  // A limit on the size of files then gives an error, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  // Whatever is wrong with the files shows before the model is loaded.
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<batch::Job> job, batch::Job::Open(options.job));
  batch::Job::Suit(options.loading.generator);
  WEFT_ASSIGN_OR_RETURN(auto generator, LoadGenerator(options.loading, /*allow_bar=*/true));

  Progress progress("answering", /*allow_bar=*/true);
  const auto show = [&progress](const batch::Tally& tally) {
    progress.Show(tally.done, tally.total,
                  absl::StrFormat("%d of %d, %d failed", tally.done, tally.total, tally.failed),
                  {{"done", tally.done}, {"total", tally.total}, {"failed", tally.failed}});
  };
  return job->Run(std::move(generator), show);
}

}  // namespace

Command BatchCommand() {
  const auto options = std::make_shared<BatchOptions>();
  batch::JobOptions& job = options->job;
  const std::vector<Flag> own = {
      {"--input", "FILE", "Requests in OpenAI's batch format, one a line",
       Store(job.input, ParsePath), Occurs::kRequired},
      {"--output", "FILE", "The results; a run that was stopped goes on from there",
       Store(job.output, ParsePath), Occurs::kRequired},
      {"--overwrite", "", "Discard what the output holds, and start over",
       Store(job.overwrite, ParseSwitch)},
      {"--seed", "N", "With its custom_id, makes the seed of a request that has none [0]",
       Store(job.seed, ParseSeed)}};
  return {
      .name = "batch",
      .summary = "Answer a file of requests, with no server",
      .examples =
          "  weft batch HuggingFaceTB/SmolLM2-135M-Instruct --input requests.jsonl "
          "--output results.jsonl",
      .flags = Joined({own, ModelFlags(options->loading), DeviceFlags(options->loading.generator)}),
      .run = [options] { return RunBatch(*options); }};
}

}  // namespace weft
