#include "runtime/base/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/status.h"

namespace weft {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

absl::Status FileError(const std::filesystem::path& path, int error) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(path.string(), ": ", std::generic_category().message(error))};
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return FileError(path, errno);
  std::string text;
  std::array<char, 65536> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) return FileError(path, errno);
  return text;
}

absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text, std::string_view source) {
  std::string problem = "it must hold a JSON object";
  try {
    nlohmann::json json = nlohmann::json::parse(text);
    if (json.is_object()) return json;
  } catch (const nlohmann::json::exception& error) {
    // The library's message ends by quoting the input, however long and whatever its bytes.
    std::string what = error.what();
    what.resize(std::min({what.size(), what.find("; last read"), size_t{200}}));
    problem = "not valid JSON:" + what.substr(what.find(']') + 1);
  }
  return absl::InvalidArgumentError(absl::StrCat(std::string(source), ": ", problem));
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return ParseJsonObject(text, path.string());
}

absl::StatusOr<nlohmann::json> ReadOptionalJsonObject(const std::filesystem::path& path) {
  absl::StatusOr<nlohmann::json> json = ReadJsonObject(path);
  if (absl::IsNotFound(json.status())) return nlohmann::json::object();
  return json;
}

}  // namespace weft
