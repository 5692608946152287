#include "server/batch/requests.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft::batch {
namespace {

constexpr int64_t kMostLineBytes = 16 << 20;
constexpr size_t kMostRequests = 100'000'000;
constexpr const char* kUrls[] = {"/v1/chat/completions", "/v1/completions", "/v1/responses",
                                 "/v1/messages"};

uint64_t HashOf(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

Request ParseLine(Line line, const std::string& text) {
  if (line.bytes > kMostLineBytes) {
    return {.problem =
                absl::StrCat("it has ", line.bytes, " bytes; the limit is ", kMostLineBytes)};
  }
  const absl::StatusOr<JsonField> parsed = JsonField::Parse(text, "the line");
  if (!parsed.ok()) return {.problem = std::string(parsed.status().message())};
  const JsonField& root = *parsed;
  Request request;
  const auto custom_id = root["custom_id"].Required<std::string>();
  if (root.status().ok()) request.custom_id = custom_id;
  if (root["method"].Or<std::string>("POST") != "POST") root["method"].Refuse("must be POST");
  request.url = root["url"].Required<std::string>();
  if (std::ranges::count(kUrls, request.url) == 0) {
    root["url"].Refuse("must be one of " + absl::StrJoin(kUrls, ", "));
  }
  const JsonField body = root["body"];
  if (!body.is_set()) body.Refuse("is required");
  if (body["stream"].Or(false)) body["stream"].Refuse("must be false in a batch");
  request.body = body.ToText();
  // What keeps caches apart comes first, and then the parts in the order that templates have them.
  for (const char* name :
       {"model", "cache_salt", "tools", "system", "instructions", "messages", "input", "prompt"}) {
    request.prompt += body[name].ToText();
  }
  request.problem = std::string(root.status().message());
  return request;
}

}  // namespace

absl::StatusOr<Requests> Requests::Open(const std::string& path) {
  Requests requests;
  WEFT_ASSIGN_OR_RETURN(requests.file_, LineFile::Open(path, O_RDONLY));
  // Its lines would not even break in the right places.
  const std::string start = requests.file_->Read({.bytes = 2}).value_or("");
  if (start == "\xFF\xFE" || start == "\xFE\xFF") {
    return absl::InvalidArgumentError(path + ": it is UTF-16; save it as UTF-8");
  }
  return requests;
}

absl::StatusOr<std::vector<Entry>> Requests::List() const {
  std::vector<Entry> entries;
  std::vector<std::pair<uint64_t, size_t>> custom_ids;  // Each one's hash, and its entry.
  WEFT_RETURN_IF_ERROR(file_->ForEachLine([&](Line line, bool /*is_cut*/) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const std::string text, TextOf(line));
    if (text.empty() && line.bytes <= kMostLineBytes) return absl::OkStatus();
    if (entries.size() == kMostRequests) {
      return absl::InvalidArgumentError(
          absl::StrCat(file_->path(), ": it has more than ", kMostRequests, " requests"));
    }
    if (const Request request = ParseLine(line, text); request.custom_id) {
      custom_ids.emplace_back(HashOf(*request.custom_id), entries.size());
    }
    entries.push_back({line, HashOf(text)});
    return absl::OkStatus();
  }));

  std::ranges::sort(custom_ids);
  for (size_t first = 0, i = 1; i < custom_ids.size(); ++i) {
    if (custom_ids[i].first != custom_ids[first].first) {
      first = i;
    } else {
      entries[custom_ids[i].second].same_custom_id_as =
          entries[custom_ids[first].second].line.number;
    }
  }
  // Lines with the same text get consecutive ids.
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.id, e.line.number); });
  for (size_t i = 1; i < entries.size(); ++i) {
    entries[i].id = std::max(entries[i].id, entries[i - 1].id + 1);
  }
  return entries;
}

absl::StatusOr<Request> Requests::Read(const Entry& entry) const {
  WEFT_ASSIGN_OR_RETURN(const std::string text, TextOf(entry.line));
  if (entry.id - HashOf(text) >= kMostRequests) {
    return absl::DataLossError(file_->path() + ": it changed while it was being read");
  }
  Request request = ParseLine(entry.line, text);
  if (entry.same_custom_id_as > 0) {
    request.problem = absl::StrCat("custom_id is that of line ", entry.same_custom_id_as);
  }
  return request;
}

absl::StatusOr<std::string> Requests::TextOf(Line line) const {
  line.bytes = std::min(line.bytes, kMostLineBytes);
  WEFT_ASSIGN_OR_RETURN(std::string text, file_->Read(line));
  absl::StripAsciiWhitespace(&text);
  return text;
}

}  // namespace weft::batch
