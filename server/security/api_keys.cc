#include "server/security/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/utf8.h"

namespace weft {

bool IsWellFormedApiKey(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isgraph);
}

bool ApiKeys::Add(std::string_view key) {
  if (!IsWellFormedApiKey(key)) return false;
  digests_.push_back(Hash(key));
  return true;
}

absl::Status ApiKeys::AddLines(const FileText& file) {
  if (file.text.starts_with("\xFF\xFE") || file.text.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError(file.path + ": it is UTF-16; save it as UTF-8");
  }
  absl::Status status;
  std::istringstream lines(absl::StrReplaceAll(file.text, {{"\r\n", "\n"}, {"\r", "\n"}}));
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    // Files that were joined with `cat` have one on a later line too.
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    absl::StripAsciiWhitespace(&line);
    if (line.empty() || line.starts_with('#') || Add(line)) continue;
    status.Update(absl::InvalidArgumentError(absl::StrCat(
        file.path, ": line ", number, " must be one key, in printable ASCII with no space")));
  }
  if (digests_.empty()) status.Update(absl::InvalidArgumentError(file.path + ": it holds no key"));
  return status;
}

absl::StatusOr<std::string> ApiKeys::Identify(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  const size_t start = authorization.find_first_not_of(' ', kScheme.size());
  if (absl::AsciiStrToLower(std::string(authorization.substr(0, kScheme.size()))) != kScheme ||
      start == std::string_view::npos) {
    return absl::UnauthenticatedError("an API key is needed: send `authorization: Bearer KEY`");
  }
  const Digest sent = Hash(authorization.substr(start));
  int matches = 0;
  for (const Digest& digest : digests_) {
    matches += CRYPTO_memcmp(digest.data(), sent.data(), sent.size()) == 0;
  }
  if (matches == 0) return absl::UnauthenticatedError("the API key is not accepted");
  return std::string(sent.begin(), sent.end());
}

ApiKeys::Digest ApiKeys::Hash(std::string_view key) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  return digest;
}

}  // namespace weft
