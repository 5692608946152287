#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/security/api_keys.h"
#include "server/security/file_watcher.h"
#include "server/security/tls.h"

namespace weft {

// An empty value turns its feature off. All but `api_key` are paths.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string api_key_file;
  std::string api_key;

  bool has_keys() const { return !api_key_file.empty() || !api_key.empty(); }
};

// The server's certificate and API keys, which follow their files. Thread-safe. It outlives the
// servers that use it.
class Security {
 public:
  static absl::StatusOr<std::unique_ptr<Security>> Open(const SecurityOptions& options);

  // For a connection that is made now. Null, always, if TLS is off.
  std::shared_ptr<const Tls> tls() const;

  // Takes the value of an `authorization` header, and gives the caller's tenant or
  // UNAUTHENTICATED. With no keys, all are one tenant.
  absl::StatusOr<std::string> Authenticate(std::string_view authorization) const;

  // Whether something is wrong with those files as they are now.
  bool tls_reload_failed() const { return tls_files_ && tls_files_->is_failing(); }
  bool keys_reload_failed() const { return key_file_ && key_file_->is_failing(); }

 private:
  Security() = default;

  absl::Status OpenTls(const SecurityOptions& options);
  absl::Status OpenKeys(const SecurityOptions& options);
  absl::Status AdoptTls(const FileWatcher::Contents& files);
  absl::Status AdoptKeys(const FileWatcher::Contents& files);

  mutable std::mutex mutex_;
  std::shared_ptr<const Tls> tls_;
  std::shared_ptr<const ApiKeys> keys_;
  // Last, since their threads use the above.
  std::unique_ptr<FileWatcher> tls_files_;
  std::unique_ptr<FileWatcher> key_file_;
};

}  // namespace weft
