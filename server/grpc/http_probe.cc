#include "server/grpc/http_probe.h"

#include <curl/curl.h>

#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/net/url.h"

namespace weft {

std::optional<HttpPortAdvice> AdviceOnHttpPort(const std::string& address, bool uses_tls) {
  const std::string url = absl::StrCat(uses_tls ? "https://" : "http://", address, "/health");
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, 2L);
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  // A proxy would answer for a server that is not there.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  // The answer only goes into the words of an error.
  curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
  curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_SSL_CONNECT_ERROR) return AdviceOnHttpPort(address, /*uses_tls=*/false);
  if (result != CURLE_OK) return std::nullopt;

  const std::string host = Url::Parse(url).value_or(Url()).host;
  curl_header* header = nullptr;
  curl_easy_header(curl, kGrpcPortHeader, 0, CURLH_HEADER, -1, &header);
  if (int port = 0; header != nullptr && absl::SimpleAtoi(header->value, &port)) {
    return HttpPortAdvice{
        true,
        absl::StrCat(address, " is Weft's HTTP port, and this command speaks gRPC; use --address ",
                     host, ":", port)};
  }
  return HttpPortAdvice{false, absl::StrCat(address,
                                            " answers in HTTP, and this command speaks gRPC; check "
                                            "the TLS flags, or give Weft's gRPC ",
                                            "port, which is usually --address ", host, ":50051")};
}

}  // namespace weft
