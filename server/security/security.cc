#include "server/security/security.h"

#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/base/status.h"
#include "server/log/log.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Security>> Security::Open(const SecurityOptions& options) {
  std::unique_ptr<Security> security(new Security());
  WEFT_RETURN_IF_ERROR(security->OpenTls(options));
  WEFT_RETURN_IF_ERROR(security->OpenKeys(options));
  return security;
}

absl::Status Security::OpenTls(const SecurityOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be given together");
  }
  if (options.tls_cert.empty()) {
    if (options.tls_client_ca.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  const std::vector<FileFlag> files = {{"--tls-cert", options.tls_cert},
                                       {"--tls-key", options.tls_key},
                                       {"--tls-client-ca", options.tls_client_ca}};
  WEFT_ASSIGN_OR_RETURN(
      tls_files_, FileWatcher::Start("tls", files, std::bind_front(&Security::AdoptTls, this)));
  return absl::OkStatus();
}

// A key file alone decides. Clients read WEFT_API_KEY too, so a key that was taken out of the file
// might otherwise live on in the server's environment.
absl::Status Security::OpenKeys(const SecurityOptions& options) {
  if (!options.api_key_file.empty()) {
    auto watcher = FileWatcher::Start("api_keys", {{"--api-keys", options.api_key_file}},
                                      std::bind_front(&Security::AdoptKeys, this));
    if (absl::IsNotFound(watcher.status())) {
      return absl::NotFoundError(std::string(watcher.status().message()) +
                                 "; a key itself goes in WEFT_API_KEY or --api-key");
    }
    WEFT_ASSIGN_OR_RETURN(key_file_, std::move(watcher));
    if (!options.api_key.empty()) {
      Log(LogLevel::kWarning, "ignoring the single API key, since --api-keys gives a file of keys");
    }
  } else if (!options.api_key.empty()) {
    ApiKeys keys;
    // A Secret that was made with `echo` ends in a newline.
    if (!keys.Add(std::string(absl::StripAsciiWhitespace(options.api_key)))) {
      return absl::InvalidArgumentError(
          "the API key (--api-key, WEFT_API_KEY or VLLM_API_KEY) must be printable ASCII with no "
          "space");
    }
    keys_ = std::make_shared<const ApiKeys>(std::move(keys));
  }
  return absl::OkStatus();
}

// Files that are wrong leave the last good certificate in use.
absl::Status Security::AdoptTls(const FileWatcher::Contents& files) {
  WEFT_RETURN_IF_ERROR(files.status());
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const Tls> tls, Tls::Parse(*files));
  const std::lock_guard lock(mutex_);
  tls_ = std::move(tls);
  return absl::OkStatus();
}

// A key works only while it stands in the file, whatever else is wrong there: a file that is empty,
// gone or unreadable admits nobody.
absl::Status Security::AdoptKeys(const FileWatcher::Contents& files) {
  // A lack of descriptors says nothing about the file, and clients can cause it.
  if (absl::IsResourceExhausted(files.status())) return files.status();
  ApiKeys keys;
  absl::Status status = files.ok() ? keys.AddLines(files->front()) : files.status();
  const std::lock_guard lock(mutex_);
  keys_ = std::make_shared<const ApiKeys>(std::move(keys));
  return status;
}

std::shared_ptr<const Tls> Security::tls() const {
  const std::lock_guard lock(mutex_);
  return tls_;
}

absl::StatusOr<std::string> Security::Authenticate(std::string_view authorization) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const ApiKeys> keys = keys_;
  lock.unlock();
  if (!keys) return std::string();
  return keys->Identify(authorization);
}

}  // namespace weft
