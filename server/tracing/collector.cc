// One gRPC call is only a POST over HTTP/2, with a length before its message and its status in a
// trailer. So libcurl serves for both protocols, with the same headers, certificates and timeout.
#include "server/tracing/collector.h"

#include <curl/curl.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "server/net/url.h"

namespace weft {
namespace {

std::string GrpcFrame(const std::string& message) {
  std::string frame(1, '\0');  // Not compressed.
  for (const int shift : {24, 16, 8, 0}) frame += static_cast<char>(message.size() >> shift);
  return frame + message;
}

size_t Discard(char* /*bytes*/, size_t /*one*/, size_t size, void* /*data*/) { return size; }

int Abandons(void* gives_up, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(gives_up))() ? 1 : 0;
}

absl::Status OutcomeOf(CURL* curl, bool is_grpc) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) return absl::UnavailableError(absl::StrCat("HTTP status ", status));
  if (!is_grpc) return absl::OkStatus();
  curl_header* header = nullptr;
  curl_easy_header(curl, "grpc-status", 0, CURLH_HEADER | CURLH_TRAILER, -1, &header);
  const std::string code = header == nullptr ? "missing" : header->value;
  return code == "0" ? absl::OkStatus() : absl::UnavailableError("gRPC status " + code);
}

}  // namespace

absl::Status SendToCollector(const TraceSettings& settings, const std::string& message,
                             std::function<bool()> gives_up) {
  curl_slist* list =
      curl_slist_append(nullptr, settings.is_grpc ? "Content-Type: application/grpc"
                                                  : "Content-Type: application/x-protobuf");
  list = curl_slist_append(list, settings.is_grpc ? "TE: trailers" : "Expect:");
  for (const auto& [name, value] : settings.headers) {
    list = curl_slist_append(list, absl::StrCat(name, ": ", value).c_str());
  }
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(list,
                                                                            curl_slist_free_all);
  const std::string body = settings.is_grpc ? GrpcFrame(message) : message;

  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, settings.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // It does not wait for a slow name server.
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(settings.timeout.count()));
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Discard);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Abandons);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &gives_up);
  if (settings.is_grpc) {
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE});
    curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
  }
  if (IsLoopback(Url::Parse(settings.url).value_or(Url()).host_and_port())) {
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
  }
  for (const auto& [option, path] : {std::pair{CURLOPT_CAINFO, settings.ca_file},
                                     {CURLOPT_SSLCERT, settings.client_cert},
                                     {CURLOPT_SSLKEY, settings.client_key}}) {
    if (!path.empty()) curl_easy_setopt(curl, option, path.c_str());
  }
  if (const CURLcode result = curl_easy_perform(curl); result != CURLE_OK) {
    return absl::UnavailableError(curl_easy_strerror(result));
  }
  return OutcomeOf(curl, settings.is_grpc);
}

}  // namespace weft
