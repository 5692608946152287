#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "runtime/base/files.h"
#include "runtime/hub/hub.h"

namespace weft {
namespace {

// The value of the first variable that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

std::string PathVariable(std::initializer_list<const char*> names, const std::string& otherwise) {
  const std::string path = Variable(names, otherwise);
  return path.starts_with("~/") ? Variable({"HOME"}, "~") + path.substr(1) : path;
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(Variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string FindToken(const std::string& home) {
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty())
    token = ReadFile(PathVariable({"HF_TOKEN_PATH"}, home + "/token")).value_or("");
  absl::StripAsciiWhitespace(&token);
  return token;
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  options.endpoint = Variable({"HF_ENDPOINT"}, options.endpoint);
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();

  const std::string home =
      PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  options.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub");

  // To huggingface_hub, a token from HF_TOKEN is as implicit as a saved one.
  options.token_is_disabled = IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"});
  if (!options.token_is_disabled) options.token = FindToken(home);

  options.ca_file = Variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  options.ca_folder = Variable({"SSL_CERT_DIR"});

  options.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});

  int seconds = 0;
  if (absl::SimpleAtoi(Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds) && seconds > 0) {
    options.stall_timeout = std::chrono::seconds(seconds);
  }
  return options;
}

}  // namespace weft
