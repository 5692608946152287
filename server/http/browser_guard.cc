#include "server/http/browser_guard.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/http/errors.h"
#include "server/net/address.h"

namespace weft {
namespace {

constexpr char kAny[] = "*";

bool Has(const std::vector<std::string>& list, const std::string& item) {
  return std::ranges::find(list, item) != list.end();
}

// The host in "host[:port]", in lower case, with no brackets and no final dot. Empty if the text
// has another form.
std::string HostOf(absl::string_view authority) {
  if (const size_t colon = authority.rfind(':');
      colon != absl::string_view::npos && !absl::EndsWith(authority, "]")) {
    int port = 0;
    if (!absl::SimpleAtoi(authority.substr(colon + 1), &port)) return "";
    authority = authority.substr(0, colon);
  }
  if (absl::ConsumePrefix(&authority, "[") && absl::ConsumeSuffix(&authority, "]")) {
    return IsIpAddress(std::string(authority)) ? absl::AsciiStrToLower(authority) : "";
  }
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (!std::ranges::all_of(authority, is_allowed)) return "";
  return absl::AsciiStrToLower(absl::StripSuffix(authority, "."));
}

// Splits "scheme://authority".
std::pair<std::string, std::string> SplitOrigin(absl::string_view origin) {
  return absl::StrSplit(origin, absl::MaxSplits("://", 1));
}

// As a browser writes it: in lower case, with no path, and no port if that is the scheme's own.
std::string CanonicalOrigin(absl::string_view text) {
  auto [scheme, authority] = SplitOrigin(absl::AsciiStrToLower(absl::StripSuffix(text, "/")));
  if (scheme.empty() || !absl::ascii_isalpha(scheme[0]) || HostOf(authority).empty()) return "";
  const char* usual_port = scheme == "https" ? ":443" : scheme == "http" ? ":80" : "";
  return absl::StrCat(scheme, "://", absl::StripSuffix(authority, usual_port));
}

// `canonical` gives an empty string for an item that is wrong.
absl::StatusOr<std::vector<std::string>> ParseList(const std::string& list,
                                                   std::string (*canonical)(absl::string_view),
                                                   const char* expected) {
  std::vector<std::string> items;
  for (absl::string_view item : absl::StrSplit(list, ',')) {
    item = absl::StripAsciiWhitespace(item);
    items.push_back(item == kAny ? kAny : canonical(item));
    if (items.back().empty()) return absl::InvalidArgumentError(expected);
  }
  return items;
}

bool NamesThisServer(const BrowserGuard& guard, const std::string& host_header) {
  const std::string host = HostOf(host_header);
  return host == "localhost" || host.ends_with(".localhost") || IsIpAddress(host) ||
         Has(guard.hosts, host);
}

bool AllowsHost(const BrowserGuard& guard, const HttpRequest& request) {
  // A browser always sends one.
  return !guard.checks_host || request.host.empty() || Has(guard.hosts, kAny) ||
         NamesThisServer(guard, request.host);
}

bool AllowsOrigin(const BrowserGuard& guard, const HttpRequest& request) {
  if (Has(guard.origins, kAny) || Has(guard.origins, request.origin)) return true;
  // A page that came from this very address, as from a proxy that also serves pages.
  return SplitOrigin(request.origin).second == request.host && NamesThisServer(guard, request.host);
}

HttpReply Forbidden(const char* header, const std::string& value, const char* flag) {
  return ErrorReply({403,
                     absl::StrCat("the ", header, " \"", absl::CHexEscape(value),
                                  "\" is not allowed; to allow it, start the server with ", flag),
                     absl::StrCat(header, "_not_allowed")});
}

HttpReply Preflight(const HttpRequest& request) {
  return {.content_type = "text/plain",
          .headers = {{"Access-Control-Allow-Methods", "GET, HEAD, POST"},
                      {"Access-Control-Allow-Headers", request.preflight_headers},
                      {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseOrigins(const std::string& list) {
  return ParseList(list, CanonicalOrigin,
                   "origins such as https://chat.example.com, with commas between them, or *");
}

absl::StatusOr<std::vector<std::string>> ParseHostNames(const std::string& list) {
  return ParseList(list, HostOf,
                   "host names such as llm.example.com, with commas between them, or *");
}

std::optional<HttpReply> BrowserGuard::Intercept(const HttpRequest& request) const {
  if (!AllowsHost(*this, request)) return Forbidden("host", request.host, "--allowed-hosts");
  if (request.origin.empty()) return std::nullopt;
  if (!AllowsOrigin(*this, request))
    return Forbidden("origin", request.origin, "--allowed-origins");
  if (request.method == "OPTIONS") return Preflight(request);
  return std::nullopt;
}

HttpHeaders BrowserGuard::ReplyHeaders(const HttpRequest& request) const {
  // Vary keeps a cache from giving one page the reply that was meant for another.
  if (request.origin.empty() || !AllowsOrigin(*this, request)) return {{"Vary", "Origin"}};
  return {{"Vary", "Origin"},
          {"Access-Control-Allow-Origin", request.origin},
          {"Access-Control-Expose-Headers", "x-request-id, retry-after, retry-after-ms"}};
}

}  // namespace weft
