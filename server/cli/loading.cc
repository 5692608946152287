#include "server/cli/loading.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/generator/device.h"
#include "server/cli/models.h"
#include "server/cli/progress.h"
#include "server/cli/start_again.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Generator>> LoadGenerator(const LoadingOptions& options,
                                                         bool allow_bar) {
  GeneratorOptions generator = options.generator;
  // They are small, so a mistake in one shows before the model's download.
  for (AdapterSource& adapter : generator.adapters.initial) {
    const absl::StatusOr<ResolvedModel> found = FetchAdapter(adapter.folder, allow_bar);
    WEFT_RETURN_IF_ERROR(AboutAdapter(adapter.name, found.status()));
    adapter.folder = found->path;
  }
  const auto check_size = [&options](const std::filesystem::path& folder, int64_t weight_bytes) {
    GeneratorOptions settings = options.generator;
    settings.model = folder;
    settings.served_name = options.model;
    return CheckModelFits(settings, weight_bytes);
  };
  WEFT_ASSIGN_OR_RETURN(
      const ResolvedModel model,
      FetchModel(options.model, {.allow_bar = allow_bar, .check_size = check_size}));
  generator.model = model.path;
  if (generator.served_name.empty()) generator.served_name = model.name;
  generator.cuda_tuning.start_again =
      [avoided = generator.cuda_tuning.avoided](const std::string& candidate) mutable {
        // The flag overrides its variable, so it names them all.
        avoided.push_back(candidate);
        StartAgainWith("--cuda-avoid=" + absl::StrJoin(avoided, ","));
      };
  Progress progress("loading", allow_bar, Progress::Lines::kOnlyIfSlow);
  generator.on_progress = [&progress](int64_t done, int64_t total) {
    progress.Show(done, total, absl::StrFormat("%.1f of %.1f MB", done / 1e6, total / 1e6),
                  {{"done_bytes", done}, {"total_bytes", total}});
    if (done == total) progress.EndBar();
  };
  return Generator::Load(generator);
}

}  // namespace weft
