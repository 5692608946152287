#include "runtime/hub/repository.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/status.h"
#include "runtime/hub/needed_files.h"

namespace weft::hub {
namespace {

constexpr int64_t kMaxPageBytes = 16 << 20;
constexpr int kMaxFolders = 64;
constexpr int kMaxPages = 100;
constexpr size_t kMaxEntries = 100'000;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;

bool IsHex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

// Only the query is taken from the link, because a mirror's links name the hub behind it.
std::string NextPageQuery(const std::string& link) {
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.rfind('?', end);
  return end == link.npos || start == link.npos ? "" : link.substr(start, end - start);
}

bool IsPlainName(std::string_view name) {
  return !name.empty() && name[0] != '.' && name.find('/') == name.npos &&
         std::ranges::none_of(name, absl::ascii_iscntrl);
}

}  // namespace

bool IsCommit(std::string_view text) { return IsHex(text, 40); }

bool IsModelPath(std::string_view path) {
  const size_t slash = path.find('/');
  if (slash == path.npos) return IsPlainName(path);
  const std::string_view folder = path.substr(0, slash);
  return (folder == kTemplateFolder || path.ends_with(".gguf")) && IsPlainName(folder) &&
         IsPlainName(path.substr(slash + 1));
}

struct Repository::Page {
  std::string body;
  std::string next_query;
};

Repository::Repository(std::string name, const HubOptions& options)
    : name_(std::move(name)), options_(options), http_(options) {}

absl::StatusOr<std::string> Repository::FindCommit(const std::string& revision, int max_attempts) {
  WEFT_ASSIGN_OR_RETURN(const Page page,
                        CallApi("revision/" + EscapeSegment(revision), max_attempts));
  const absl::StatusOr<JsonField> reply = JsonField::ParseFile(page.body, name_);
  std::string commit = reply.ok() ? (*reply)["sha"].Or(std::string()) : "";
  if (!IsCommit(commit)) return Malformed();
  return commit;
}

absl::StatusOr<Repository::Listing> Repository::List(
    const std::string& commit, absl::FunctionRef<bool(const std::string&)> is_wanted,
    int max_attempts) {
  Listing listing;
  WEFT_ASSIGN_OR_RETURN(const std::vector<JsonField> entries, ListFolder(commit, max_attempts));
  int folders = 0;
  for (const JsonField& entry : entries) {
    WEFT_RETURN_IF_ERROR(AddFile(entry, listing));
    const auto folder = entry["path"].Or(std::string());
    if (entry["type"].Or(std::string()) != "directory" || !IsPlainName(folder) ||
        !is_wanted(folder))
      continue;
    if (++folders > kMaxFolders) return Malformed();
    WEFT_ASSIGN_OR_RETURN(
        const std::vector<JsonField> inner,
        ListFolder(absl::StrCat(commit, "/", EscapeSegment(folder)), max_attempts));
    for (const JsonField& file : inner) WEFT_RETURN_IF_ERROR(AddFile(file, listing));
  }
  return listing;
}

absl::StatusOr<std::vector<JsonField>> Repository::ListFolder(const std::string& path,
                                                              int max_attempts) {
  std::vector<JsonField> entries;
  std::string query;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    WEFT_ASSIGN_OR_RETURN(const Page page,
                          CallApi(absl::StrCat("tree/", path, query), max_attempts));
    const absl::StatusOr<JsonField> list = JsonField::ParseList(page.body, name_);
    if (!list.ok() || entries.size() + list->size() > kMaxEntries) return Malformed();
    for (JsonField& entry : list->items()) entries.push_back(std::move(entry));
    query = page.next_query;
    if (query.empty()) return entries;
  }
  return Malformed();
}

absl::Status Repository::AddFile(const JsonField& entry, Listing& listing) const {
  RemoteFile file{.name = entry["path"].Or(std::string())};
  if (entry["type"].Or(std::string()) != "file" || !IsModelPath(file.name)) return absl::OkStatus();
  const bool lfs = entry["lfs"].is_object();
  (lfs ? entry["lfs"] : entry)["oid"].Read(file.hash);
  // A gated model's files are listed for all, but with their hashes starred out.
  if (file.hash.starts_with('*')) return Gated();
  file.size = entry["size"].Or<int64_t>(-1);
  if (!IsHex(file.hash, lfs ? 64 : 40) || file.size < 0 || file.size > kMaxFileBytes) {
    return Malformed();
  }
  listing[file.name] = file;
  return absl::OkStatus();
}

absl::Status Repository::Read(const std::string& commit, const RemoteFile& file, int64_t offset,
                              decltype(HttpRequest::on_body) on_body) {
  const std::string path = absl::StrReplaceAll(EscapeSegment(file.name), {{"%2F", "/"}});
  const HttpRequest request{
      .url = absl::StrCat(options_.endpoint, "/", name_, "/resolve/", commit, "/", path),
      .max_attempts = options_.max_attempts,
      .resumable = true,
      .offset = offset,
      .on_body = std::move(on_body)};
  WEFT_ASSIGN_OR_RETURN(const HttpReply reply, http_.Get(request));
  if (reply.status == 404) {
    return absl::NotFoundError(
        absl::StrCat(name_, ": the hub lists ", file.name, " but does not serve it"));
  }
  return reply.ok() ? absl::OkStatus() : Refusal(reply);
}

absl::StatusOr<Repository::Page> Repository::CallApi(const std::string& path, int max_attempts) {
  std::string body;
  const HttpRequest request{
      .url = absl::StrCat(options_.endpoint, "/api/models/", name_, "/", path),
      .max_attempts = max_attempts,
      .on_body = [&](int64_t position, std::string_view bytes) {
        body.resize(position);
        body += bytes;
        return position < kMaxPageBytes ? absl::OkStatus() : Malformed();
      }};
  WEFT_ASSIGN_OR_RETURN(const HttpReply reply, http_.Get(request));
  if (!reply.ok()) return Refusal(reply);
  return Page{.body = std::move(body), .next_query = NextPageQuery(reply.link)};
}

absl::Status Repository::Refusal(const HttpReply& reply) const {
  if (reply.error_code == "GatedRepo") return Gated();
  if (reply.error_code == "RevisionNotFound") {
    return absl::NotFoundError(name_ + ": the hub has no such branch, tag or commit");
  }
  // To a stranger the hub answers 401 for missing and private models alike.
  if (reply.status == 404 || reply.error_code == "RepoNotFound" ||
      (reply.status == 401 && options_.token.empty())) {
    return absl::NotFoundError(name_ +
                               ": no such folder, and no such model or revision on the hub; check "
                               "the spelling, or if the model is private, " +
                               TokenAdvice());
  }
  const std::string answer = absl::StrCat(name_, ": the hub answers HTTP ", reply.status);
  if (reply.status == 401 || reply.status == 403) {
    return absl::PermissionDeniedError(
        answer + "; " +
        (options_.token.empty() ? TokenAdvice() : "check that HF_TOKEN is valid and may read it"));
  }
  return absl::UnavailableError(answer);
}

std::string Repository::TokenAdvice() const {
  return absl::StrCat(options_.token_is_disabled ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN and " : "",
                      "set HF_TOKEN to a token of an account that has access");
}

absl::Status Repository::Gated() const {
  return absl::PermissionDeniedError(
      absl::StrCat(name_, " is gated: ask for access on its hub page, then ", TokenAdvice()));
}

absl::Status Repository::Malformed() const {
  return absl::UnavailableError(
      name_ + ": the reply is not a model hub's; check HF_ENDPOINT and the proxy variables");
}

}  // namespace weft::hub
