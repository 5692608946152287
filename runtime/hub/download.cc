#include "runtime/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/hub/waiting.h"

namespace weft::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kProgressInterval{100};

absl::Status LastError(const fs::path& path) {
  return CacheError(path, {errno, std::generic_category()});
}

fs::path PartialBlob(const Cache& cache, const RemoteFile& file) {
  return cache.Blob(file) += ".incomplete";
}

// The download of one blob.
struct BlobDownload {
  absl::Status Run() {
    const fs::path lock_path = cache.Lock(file);
    const int lock = open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0) return LastError(lock_path);
    const absl::Cleanup unlock = [&] { close(lock); };
    WEFT_RETURN_IF_ERROR(Acquire(lock));
    if (cache.Find(commit, file)) return absl::OkStatus();

    descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return LastError(partial);
    const absl::Cleanup release = [&] { close(descriptor); };

    absl::Status status = FetchAndVerify();
    if (absl::IsDataLoss(status)) {
      Warn(options, absl::StrCat(status.message(), "; downloading it again"));
      status = FetchAndVerify();
    }
    WEFT_RETURN_IF_ERROR(status);
    if (fsync(descriptor) != 0 || rename(partial.c_str(), cache.Blob(file).c_str()) != 0) {
      return LastError(partial);
    }
    return absl::OkStatus();
  }

  absl::Status Acquire(int lock) const {
    // A file system without locks fails otherwise. There the hash is the only guard.
    for (bool first = true; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
         first = false) {
      if (first) Warn(options, "waiting for another process that is downloading " + file.name);
      report(std::clamp<int64_t>(FileSize(partial), 0, file.size));
      WEFT_RETURN_IF_ERROR(Sleep(kPollInterval, options));
    }
    return absl::OkStatus();
  }

  // Leaves the partial file empty if its content is wrong.
  absl::Status FetchAndVerify() const {
    absl::Status status;
    if (const int64_t held = FileSize(partial); held < file.size) {
      status = repository.Read(commit, file, held, std::bind_front(&BlobDownload::Write, this));
    }
    if (status.ok()) status = Verify();
    if (absl::IsDataLoss(status) && ftruncate(descriptor, 0) != 0) return LastError(partial);
    return status;
  }

  absl::Status Write(int64_t position, std::string_view bytes) const {
    if (position + std::ssize(bytes) > file.size) return Corrupt();
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor, bytes.data(), bytes.size(), position);
      if (count < 0) return LastError(partial);
      bytes.remove_prefix(count);
      position += count;
    }
    report(position);
    return absl::OkStatus();
  }

  absl::Status Verify() const {
    const bool git_blob = file.hash.size() == 40;
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free);
    if (!hash || EVP_DigestInit(hash.get(), git_blob ? EVP_sha1() : EVP_sha256()) != 1) {
      return absl::InternalError("OpenSSL offers no SHA-1 or SHA-256");
    }
    if (git_blob) {
      const std::string header = absl::StrCat("blob ", file.size);
      EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
    }
    std::vector<char> block(256 << 10);
    int64_t position = 0;
    while (const ssize_t count = pread(descriptor, block.data(), block.size(), position)) {
      if (count < 0) return LastError(partial);
      WEFT_RETURN_IF_ERROR(CheckCancelled(options));
      EVP_DigestUpdate(hash.get(), block.data(), count);
      position += count;
    }
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    EVP_DigestFinal(hash.get(), digest.data(), &size);
    const std::string hex = absl::BytesToHexString({reinterpret_cast<char*>(digest.data()), size});
    return hex == file.hash ? absl::OkStatus() : Corrupt();
  }

  absl::Status Corrupt() const {
    return absl::DataLossError(absl::StrCat(repository.name(), ": ", file.name,
                                            " does not match the hash that the hub lists for it"));
  }

  Repository& repository;
  const std::string& commit;
  const RemoteFile& file;
  const Cache& cache;
  const HubOptions& options;
  std::function<void(int64_t bytes_held)> report;
  fs::path partial = PartialBlob(cache, file);
  int descriptor = -1;
};

}  // namespace

absl::Status DownloadBlobs(Repository& repository, const std::string& commit,
                           const std::vector<RemoteFile>& files, const Cache& cache,
                           const HubOptions& options) {
  std::vector<RemoteFile> missing;
  int64_t total_bytes = 0;
  int64_t new_bytes = 0;
  for (const RemoteFile& file : files) {
    if (cache.Find(commit, file)) continue;
    missing.push_back(file);
    total_bytes += file.size;
    new_bytes += file.size - std::clamp<int64_t>(FileSize(PartialBlob(cache, file)), 0, file.size);
  }
  if (missing.empty()) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(cache.Reserve(new_bytes));

  int64_t finished_bytes = 0;
  Clock::time_point next_report = Clock::now();
  for (const RemoteFile& file : missing) {
    const auto report = [&](int64_t bytes_held) {
      const int64_t done_bytes = finished_bytes + bytes_held;
      if (!options.on_progress || Clock::now() < next_report || done_bytes == total_bytes) return;
      next_report = Clock::now() + kProgressInterval;
      options.on_progress({file.name, done_bytes, total_bytes});
    };
    BlobDownload download{repository, commit, file, cache, options, report};
    WEFT_RETURN_IF_ERROR(download.Run());
    finished_bytes += file.size;
  }
  if (options.on_progress) options.on_progress({missing.back().name, total_bytes, total_bytes});
  return absl::OkStatus();
}

}  // namespace weft::hub
