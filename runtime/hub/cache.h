#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/weight_files.h"
#include "runtime/hub/repository.h"

namespace weft::hub {

// One model's part of the cache, laid out as huggingface_hub does it:
//   models--OWNER--NAME/blobs/HASH             a file's content; HASH.incomplete while it arrives
//   models--OWNER--NAME/snapshots/COMMIT/FILE  a link to a blob
//   models--OWNER--NAME/refs/REVISION          the commit that a branch or tag last named
//   models--OWNER--NAME/trees/COMMIT.json      the commit's files, if huggingface_hub listed them
//   .locks/models--OWNER--NAME/HASH.lock       flock()ed by whoever is writing that blob
// Weft lists only some folders, and huggingface_hub would take such a list for the whole. So Weft
// saves its own as trees/COMMIT.weft.json, in the same form.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& model);

  std::filesystem::path Snapshot(const std::string& commit) const;
  std::filesystem::path Blob(const RemoteFile& file) const;
  std::filesystem::path Lock(const RemoteFile& file) const;

  // NOT_FOUND unless it has a snapshot.
  absl::StatusOr<std::string> FindCommit(const std::string& revision) const;
  // Says what is missing, unless the snapshot holds a whole model in the Hugging Face layout.
  absl::Status CheckIsWhole(const std::string& commit) const;
  // Those in the snapshot. A file gets there only once all of it has arrived.
  FileNames FilesOf(const std::string& commit) const;

  // Where the file's content is, if it is here at all.
  std::optional<std::filesystem::path> Find(const std::string& commit,
                                            const RemoteFile& file) const;

  // Makes the folders that downloads write to, and checks that `bytes` more will fit.
  absl::Status Reserve(int64_t bytes) const;

  // These take effect atomically, and write nothing if the cache is already so.
  absl::Status SaveListing(const std::string& commit, const Repository::Listing& listing) const;
  absl::Status Link(const std::string& commit, const RemoteFile& file) const;
  absl::Status SetRevision(const std::string& revision, const std::string& commit) const;

 private:
  using Sizes = std::map<std::string, int64_t>;

  std::optional<Sizes> ReadListing(const std::string& commit) const;

  std::string model_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

absl::Status CacheError(const std::filesystem::path& path, std::error_code error);

// -1 if there is no such file.
int64_t FileSize(const std::filesystem::path& path);

}  // namespace weft::hub
