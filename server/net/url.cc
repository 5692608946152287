#include "server/net/url.h"

#include <curl/curl.h>

#include <memory>

#include "absl/strings/ascii.h"

namespace weft {

std::optional<Url> Url::Parse(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const bool has_scheme = text.find("://") != std::string::npos;
  const std::string whole = has_scheme ? text : "http://" + text;
  if (curl_url_set(url.get(), CURLUPART_URL, whole.c_str(), CURLU_NON_SUPPORT_SCHEME) !=
      CURLUE_OK) {
    return std::nullopt;
  }
  const auto part = [&url](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(url.get(), which, &value, 0);
    const std::unique_ptr<char, decltype(&curl_free)> owned(value, curl_free);
    return std::string(value == nullptr ? "" : value);
  };
  const std::string port = part(CURLUPART_PORT);
  return Url{has_scheme ? part(CURLUPART_SCHEME) : "", part(CURLUPART_HOST),
             port.empty() ? std::nullopt : std::optional(std::stoi(port)), part(CURLUPART_PATH)};
}

std::string PercentDecoded(std::string text) {
  for (size_t at = 0; at + 2 < text.size(); ++at) {
    if (text[at] == '%' && absl::ascii_isxdigit(text[at + 1]) &&
        absl::ascii_isxdigit(text[at + 2])) {
      text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
    }
  }
  return text;
}

bool IsLoopback(const std::string& address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]");
}

}  // namespace weft
