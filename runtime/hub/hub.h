#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct DownloadProgress {
  std::string file;  // The one being fetched.
  // Over the files that were not yet cached: first the settings, and then anew the weights. The
  // last report of each has the two equal.
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// The callbacks are optional, and run on the thread that called ResolveModel.
struct HubOptions {
  // Reads HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE, HF_HOME and the rest of docs/hub.md.
  static HubOptions FromEnvironment();

  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool token_is_disabled = false;  // Why `token` is empty, for the advice in an error.
  std::filesystem::path cache;
  std::string ca_file;
  std::string ca_folder;
  bool offline = false;
  // Leaves out the weights, for a caller that only describes the model.
  bool skip_weights = false;

  // Tries in a row that bring no new bytes. The delay between them doubles each time.
  int max_attempts = 4;
  std::chrono::milliseconds retry_delay{500};
  // A try fails if no byte arrives for this long.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(30);

  // Judges a folder or a GGUF file that holds everything but the weights, before any of those is
  // downloaded. It is told the size of their files.
  std::function<absl::Status(const std::filesystem::path&, int64_t weight_bytes)> check_settings;
  // Called about ten times a second, and only if something has to be downloaded.
  std::function<void(const DownloadProgress&)> on_progress;
  // One line for the log: a retry, a wait for another process, a fall back to the cache.
  std::function<void(const std::string&)> on_warning;
  // Polled at least ten times a second. What was downloaded is kept for the next call.
  std::function<bool()> is_cancelled;
};

struct ResolvedModel {
  std::filesystem::path path;  // A folder, or a GGUF file.
  std::string name;    // The hub name without its revision, or the name of the folder or the file.
  std::string commit;  // Empty for a local model.
  // With `skip_weights`, `path` may be a GGUF file without its weights, which lasts as long as
  // this.
  std::shared_ptr<const std::filesystem::path> outline;
};

// Turns `model`, a path or a hub `owner/name[:quantization][@revision]`, into a path, downloading
// what the cache lacks. Any number of threads and processes may share a cache. Errors are one line:
//   UNAVAILABLE        the hub is out of reach or switched off, and the cache has no whole copy
//   NOT_FOUND          no such path, model or revision
//   PERMISSION_DENIED  a gated model, or a refused token
//   DATA_LOSS          a file keeps arriving with the wrong hash
//   CANCELLED          `is_cancelled` said so
absl::StatusOr<ResolvedModel> ResolveModel(std::string_view model, const HubOptions& options);

// The same for the folder of a LoRA adapter.
absl::StatusOr<ResolvedModel> ResolveAdapter(const std::string& adapter, const HubOptions& options);

}  // namespace weft
