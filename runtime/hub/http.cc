#include "runtime/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/hub/waiting.h"

namespace weft::hub {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kMaxRedirects = 10;
// The hub counts requests in windows of five minutes, and rounds the time that is left down.
constexpr std::chrono::seconds kRounding{1};
constexpr std::chrono::seconds kLongestDelay = std::chrono::minutes(5) + kRounding;

std::string Header(CURL* handle, const char* name) {
  curl_header* header = nullptr;
  const bool found = curl_easy_header(handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
  return found ? header->value : "";
}

int StatusCode(CURL* handle) {
  long status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

// A RateLimit header lists quotas such as `"api";r=0;t=55`: the requests that remain, and the
// seconds until there are more. Every reply has one, so only a quota that is used up explains a
// 429.
std::chrono::seconds UntilQuotasRenew(const std::string& header) {
  std::chrono::seconds longest{0};
  const std::string compact = absl::StrReplaceAll(header, {{" ", ""}});
  for (const absl::string_view quota : absl::StrSplit(compact, ',')) {
    const std::vector<std::string> parameters = absl::StrSplit(quota, ';');
    if (std::ranges::count(parameters, "r=0") == 0) continue;
    for (const std::string& parameter : parameters) {
      int seconds = 0;
      if (parameter.starts_with("t=") && absl::SimpleAtoi(parameter.substr(2), &seconds)) {
        longest = std::max(longest, std::chrono::seconds(seconds) + kRounding);
      }
    }
  }
  return longest;
}

std::chrono::seconds AskedDelay(CURL* handle) {
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
  const std::string quotas = StatusCode(handle) == 429 ? Header(handle, "RateLimit") : "";
  return std::max(std::chrono::seconds(retry_after), UntilQuotasRenew(quotas));
}

// The URL's scheme, host and port, without any password that it holds.
std::string Origin(const std::string& url) {
  const size_t scheme = url.find("://");
  const size_t start = scheme == std::string::npos ? 0 : scheme + 3;
  const std::string authority = url.substr(start, url.find('/', start) - start);
  return url.substr(0, start) + authority.substr(authority.rfind('@') + 1);
}

bool IsPermanent(CURLcode code) {
  return code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
         code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_TOO_MANY_REDIRECTS;
}

}  // namespace

// One try at a request.
struct HttpClient::Transfer {
  static size_t Receive(char* data, size_t /*always_one*/, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const HttpReply reply{.status = StatusCode(transfer.handle.get())};
    if (!reply.ok()) return size;
    // A server may ignore the range that we asked for.
    if (!transfer.has_body && reply.status == 200) transfer.position = 0;
    transfer.has_body = true;
    transfer.refusal = transfer.request.on_body(transfer.position, {data, size});
    transfer.position += size;
    transfer.last_byte = Clock::now();
    return transfer.refusal.ok() ? size : CURL_WRITEFUNC_ERROR;
  }

  absl::Status Failure(const std::string& cause) const {
    return absl::UnavailableError(absl::StrCat("cannot reach ", Origin(request.url), ": ", cause));
  }

  const HttpRequest& request;
  int64_t position = 0;
  bool has_body = false;
  bool worth_retrying = true;
  absl::Status refusal;  // From on_body.
  Clock::time_point last_byte = Clock::now();
  std::array<char, CURL_ERROR_SIZE> error{};
  std::unique_ptr<CURL, void (*)(CURL*)> handle{curl_easy_init(), curl_easy_cleanup};
};

HttpClient::HttpClient(const HubOptions& options) : options_(options) {
  static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kInitialized == CURLE_OK) connections_.reset(curl_multi_init(), curl_multi_cleanup);
}

absl::Status HttpClient::Configure(Transfer& transfer) const {
  CURL* handle = transfer.handle.get();
  if (!connections_ || handle == nullptr) return absl::InternalError("libcurl failed to start");
  const std::string& url = transfer.request.url;
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "weft");
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR,
                   url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);  // Cancelling must not wait for a DNS reply.
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer.error.data());
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Transfer::Receive);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  if (transfer.position > 0) {
    curl_easy_setopt(handle, CURLOPT_RANGE, absl::StrCat(transfer.position, "-").c_str());
  }
  if (!options_.ca_file.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, options_.ca_file.c_str());
  if (!options_.ca_folder.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAPATH, options_.ca_folder.c_str());
  }
  if (!options_.token.empty()) {
    if (!std::ranges::all_of(options_.token, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError("HF_TOKEN must be printable ASCII with no spaces");
    }
    // libcurl withholds these credentials after a redirect to another origin.
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }
  return absl::OkStatus();
}

absl::StatusOr<HttpReply> HttpClient::Run(Transfer& transfer) {
  WEFT_RETURN_IF_ERROR(Configure(transfer));
  CURLM* multi = connections_.get();
  CURL* handle = transfer.handle.get();
  curl_multi_add_handle(multi, handle);
  const absl::Cleanup remove = [&] { curl_multi_remove_handle(multi, handle); };

  const CURLMsg* done = nullptr;
  while (true) {
    WEFT_RETURN_IF_ERROR(CheckCancelled(options_));
    int count = 0;
    const CURLMcode code = curl_multi_perform(multi, &count);
    if (code != CURLM_OK) return absl::InternalError(curl_multi_strerror(code));
    done = curl_multi_info_read(multi, &count);
    if (done != nullptr) break;
    if (Clock::now() - transfer.last_byte > options_.stall_timeout) {
      return transfer.Failure("it has stopped sending");
    }
    curl_multi_poll(multi, nullptr, 0, kPollInterval.count(), nullptr);
  }

  WEFT_RETURN_IF_ERROR(transfer.refusal);
  if (const CURLcode code = done->data.result; code != CURLE_OK) {
    transfer.worth_retrying = !IsPermanent(code);
    return transfer.Failure(transfer.error[0] != 0 ? transfer.error.data()
                                                   : curl_easy_strerror(code));
  }
  return HttpReply{.status = StatusCode(handle),
                   .error_code = Header(handle, "X-Error-Code"),
                   .link = Header(handle, "Link"),
                   .retry_after = AskedDelay(handle)};
}

absl::StatusOr<HttpReply> HttpClient::Get(const HttpRequest& request) {
  int64_t position = request.offset;
  int64_t furthest = position;
  int failures = 0;
  while (true) {
    Transfer transfer{.request = request, .position = position};
    absl::StatusOr<HttpReply> reply = Run(transfer);
    std::chrono::seconds asked{0};
    if (reply.ok() && (reply->status == 408 || reply->status == 429 || reply->status >= 500)) {
      asked = std::min(reply->retry_after, kLongestDelay);
      reply = transfer.Failure(absl::StrCat("it answers HTTP ", reply->status));
    }
    if (!absl::IsUnavailable(reply.status()) || !transfer.worth_retrying) return reply;

    if (request.resumable) position = transfer.position;
    failures = position > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, position);
    if (failures >= request.max_attempts) return reply;

    Warn(options_,
         absl::StrCat(reply.status().message(), "; trying again",
                      asked.count() > 0 ? absl::StrCat(" in ", asked.count(), " s") : ""));
    const Clock::duration backoff = options_.retry_delay * (1 << std::clamp(failures - 1, 0, 6));
    WEFT_RETURN_IF_ERROR(Sleep(std::max<Clock::duration>(backoff, asked), options_));
  }
}

std::string EscapeSegment(std::string_view segment) {
  if (segment.empty()) return "";
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  return escaped ? escaped.get() : "";
}

}  // namespace weft::hub
