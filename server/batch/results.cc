#include "server/batch/results.h"

#include <fcntl.h>

#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft::batch {
namespace {

constexpr char kIdPrefix[] = "batch_req_";
// A process that is killed loses nothing that it wrote. A machine that loses power may lose this.
constexpr auto kSyncInterval = std::chrono::seconds(1);

struct StoredResult {
  uint64_t id = 0;
  bool failed = false;
  Run run;
};

std::optional<StoredResult> ParseResult(const std::string& text) {
  const absl::StatusOr<JsonField> parsed = JsonField::Parse(text, "the line");
  if (!parsed.ok()) return std::nullopt;
  const JsonField run = (*parsed)["run"];
  StoredResult result = {
      .failed = (*parsed)["error"].is_set(),
      .run = {run["fingerprint"].Required<std::string>(), run["context_limit"].Required<int>(),
              run["seed"].Required<uint64_t>(), run["template_time"].Required<int64_t>()}};
  const auto name = (*parsed)["id"].Required<std::string>();
  const bool has_id = absl::SimpleHexAtoi(absl::StripPrefix(name, kIdPrefix), &result.id);
  return has_id && parsed->status().ok() ? std::optional(result) : std::nullopt;
}

bool StartsLikeResult(std::string_view text) {
  text = text.substr(0, text.find('\0'));  // A loss of power can leave zeros at a file's end.
  const std::string start = absl::StrCat(R"({"id":")", kIdPrefix);
  return text.starts_with(start) || start.starts_with(text);
}

}  // namespace

std::string NameOf(const Entry& entry) {
  return absl::StrCat(kIdPrefix, absl::Hex(entry.id, absl::kZeroPad16));
}

absl::StatusOr<Results> Results::Open(const std::string& path) {
  Results results;
  WEFT_ASSIGN_OR_RETURN(results.file_, LineFile::Open(path, O_RDWR | O_CREAT));
  WEFT_RETURN_IF_ERROR(results.file_->Lock());
  return results;
}

absl::StatusOr<std::optional<Run>> Results::Scan(const Found& found) {
  std::optional<Run> run;
  WEFT_RETURN_IF_ERROR(file_->ForEachLine([&](Line line, bool is_cut) -> absl::Status {
    const auto refusal = [&](absl::string_view problem) {
      return absl::FailedPreconditionError(
          absl::StrCat(file_->path(), ": line ", line.number, " ", problem,
                       "; choose another --output, or discard this one with --overwrite"));
    };
    WEFT_ASSIGN_OR_RETURN(const std::string text, file_->Read(line));
    if (absl::StripAsciiWhitespace(text).empty()) return absl::OkStatus();
    const std::optional<StoredResult> result = ParseResult(text);
    // A run was killed in the middle of this one. A whole result of another program is not that.
    if (!result && is_cut && StartsLikeResult(text) && !JsonField::Parse(text, "").ok()) {
      return absl::OkStatus();
    }
    if (!result) return refusal("is not a result of weft batch");
    whole_bytes_ = line.offset + line.bytes + (is_cut ? 0 : 1);
    lacks_line_break_ = is_cut;
    if (result->failed) {
      errors_.push_back(line);
      return absl::OkStatus();
    }
    if (run.value_or(result->run) != result->run) return refusal("is from another run");
    run = result->run;
    const absl::Status status = found(result->id);
    return status.ok() ? status : refusal(status.message());
  }));
  return run;
}

absl::Status Results::Begin(const Run& run) {
  run_ = Json::Object()
             .Add("fingerprint", run.fingerprint)
             .Add("context_limit", run.context_limit)
             .Add("seed", run.seed)
             .Add("template_time", run.template_time);
  WEFT_RETURN_IF_ERROR(file_->Truncate(whole_bytes_));
  WEFT_RETURN_IF_ERROR(file_->Append(lacks_line_break_ ? "\n" : ""));
  if (errors_.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(auto copy, file_->ReplaceWithout(std::exchange(errors_, {})));
  replaced_ = std::exchange(file_, std::move(copy));
  return absl::OkStatus();
}

absl::Status Results::Add(const Entry& entry, const Request& request, const HttpReply* reply) {
  Json response;
  if (reply != nullptr) {
    response = Json::Object()
                   .Add("status_code", reply->status)
                   .Add("request_id", NameOf(entry))
                   .Add("body", Json::Verbatim(reply->body));
  }
  Json error;
  if (reply == nullptr || reply->status != 200) {
    error = Json::Object()
                .Add("code", reply == nullptr ? "invalid_line" : "request_failed")
                .Add("message", absl::StrCat("line ", entry.line.number, ": ",
                                             reply == nullptr ? request.problem : reply->problem))
                .Add("line", entry.line.number);
  }
  const Json result = Json::Object()
                          .Add("id", NameOf(entry))
                          .Add("custom_id", request.custom_id)
                          .Add("response", response)
                          .Add("error", error)
                          .Add("run", run_);
  WEFT_RETURN_IF_ERROR(file_->Append(result.text() + "\n"));
  const auto now = std::chrono::steady_clock::now();
  if (now < next_sync_) return absl::OkStatus();
  next_sync_ = now + kSyncInterval;
  return file_->Sync();
}

}  // namespace weft::batch
