#include "runtime/hub/repository.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/status.h"

namespace weft::hub {
namespace {

constexpr int64_t kMaxPageBytes = 16 << 20;
constexpr int kMaxPages = 100;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;

bool IsHex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool IsPlainName(const std::string& name) {
  return !name.empty() && name[0] != '.' && name.find('/') == name.npos &&
         std::ranges::none_of(name, absl::ascii_iscntrl);
}

std::string StringField(const nlohmann::json& object, const char* key) {
  const auto field = object.find(key);
  return field != object.end() && field->is_string() ? field->get<std::string>() : "";
}

// Only the query is taken from the link, because a mirror's links name the hub behind it.
std::string NextPageQuery(const std::string& link) {
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.rfind('?', end);
  return end == link.npos || start == link.npos ? "" : link.substr(start, end - start);
}

}  // namespace

bool IsCommit(std::string_view text) { return IsHex(text, 40); }

struct Repository::Page {
  nlohmann::json json;
  std::string next_query;
};

Repository::Repository(std::string name, const HubOptions& options)
    : name_(std::move(name)), options_(options), http_(options) {}

absl::StatusOr<std::string> Repository::FindCommit(const std::string& revision, int max_attempts) {
  WEFT_ASSIGN_OR_RETURN(const Page page,
                        CallApi("revision/" + EscapeSegment(revision), max_attempts));
  std::string commit = StringField(page.json, "sha");
  if (!IsCommit(commit)) return Malformed();
  return commit;
}

absl::StatusOr<Repository::Listing> Repository::List(const std::string& commit) {
  Listing listing;
  std::string query;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    WEFT_ASSIGN_OR_RETURN(const Page page,
                          CallApi(absl::StrCat("tree/", commit, query), options_.max_attempts));
    if (!page.json.is_array()) return Malformed();
    for (const nlohmann::json& entry : page.json) {
      RemoteFile file{.name = StringField(entry, "path")};
      if (StringField(entry, "type") != "file" || !IsPlainName(file.name)) continue;
      const bool lfs = entry.contains("lfs") && entry["lfs"].is_object();
      file.hash = StringField(lfs ? entry["lfs"] : entry, "oid");
      // A gated model's files are listed for all, but with their hashes starred out.
      if (file.hash.starts_with('*')) return Gated();
      const bool sized = entry.contains("size") && entry["size"].is_number_integer();
      file.size = sized ? entry["size"].get<int64_t>() : -1;
      if (!IsHex(file.hash, lfs ? 64 : 40) || file.size < 0 || file.size > kMaxFileBytes) {
        return Malformed();
      }
      listing[file.name] = file;
    }
    query = page.next_query;
    if (query.empty()) return listing;
  }
  return Malformed();
}

absl::Status Repository::Read(const std::string& commit, const RemoteFile& file, int64_t offset,
                              decltype(HttpRequest::on_body) on_body) {
  const HttpRequest request{.url = absl::StrCat(options_.endpoint, "/", name_, "/resolve/", commit,
                                                "/", EscapeSegment(file.name)),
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
  return Page{.json = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false),
              .next_query = NextPageQuery(reply.link)};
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
                               "the spelling, or set HF_TOKEN if the model is private");
  }
  const std::string answer = absl::StrCat(name_, ": the hub answers HTTP ", reply.status);
  if (reply.status == 401 || reply.status == 403) {
    return absl::PermissionDeniedError(answer + "; check that HF_TOKEN is valid and may read it");
  }
  return absl::UnavailableError(answer);
}

absl::Status Repository::Gated() const {
  return absl::PermissionDeniedError(
      absl::StrCat(name_, " is gated: ask for access on its hub page, and set HF_TOKEN to a token ",
                   "of the account that has it"));
}

absl::Status Repository::Malformed() const {
  return absl::UnavailableError(
      name_ + ": the reply is not a model hub's; check HF_ENDPOINT and the proxy variables");
}

}  // namespace weft::hub
