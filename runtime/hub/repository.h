#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/hub/http.h"

namespace weft::hub {

struct RemoteFile {
  std::string name;
  int64_t size = 0;
  // The SHA-256 of a Git LFS file, or else the Git blob id. It also names the file in the cache.
  std::string hash;
};

bool IsCommit(std::string_view text);

// Whether a file at this path of a repository can be one of a model's, and is safe to build on.
bool IsModelPath(std::string_view path);

// One model on the hub. What it returns has been checked, and is safe to build paths from.
class Repository {
 public:
  using Listing = std::map<std::string, RemoteFile>;

  Repository(std::string name, const HubOptions& options);

  absl::StatusOr<std::string> FindCommit(const std::string& revision, int max_attempts);

  // The files in the top folder and in those of its folders that are wanted, by path.
  absl::StatusOr<Listing> List(const std::string& commit,
                               absl::FunctionRef<bool(const std::string&)> is_wanted,
                               int max_attempts);

  absl::Status Read(const std::string& commit, const RemoteFile& file, int64_t offset,
                    decltype(HttpRequest::on_body) on_body);

  const std::string& name() const { return name_; }

 private:
  struct Page;

  absl::StatusOr<Page> CallApi(const std::string& path, int max_attempts);
  absl::StatusOr<std::vector<JsonField>> ListFolder(const std::string& path, int max_attempts);
  absl::Status AddFile(const JsonField& entry, Listing& listing) const;
  std::string TokenAdvice() const;
  absl::Status Refusal(const HttpReply& reply) const;
  absl::Status Gated() const;
  absl::Status Malformed() const;

  const std::string name_;
  const HubOptions& options_;
  HttpClient http_;
};

}  // namespace weft::hub
