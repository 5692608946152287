#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/hub/cache.h"
#include "runtime/hub/repository.h"

namespace weft::hub {

// Brings the files that the cache lacks into its blobs. A blob takes its name only once it is
// whole, on the disk and of the right hash.
absl::Status DownloadBlobs(Repository& repository, const std::string& commit,
                           const std::vector<RemoteFile>& files, const Cache& cache,
                           const HubOptions& options);

}  // namespace weft::hub
