#include "server/security/file_text.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/files.h"
#include "runtime/base/utf8.h"

namespace weft {

absl::StatusOr<std::vector<FileText>> ReadFiles(const std::vector<FileFlag>& flags) {
  std::vector<FileText> files;
  for (const FileFlag& flag : flags) {
    FileText& file = files.emplace_back(FileText{.path = flag.path});
    if (!file.given()) continue;
    absl::StatusOr<std::string> text = ReadFile(file.path);
    if (!text.ok()) {
      const auto cause = text.status().message().substr(file.path.size());  // ": No such file"
      return absl::Status(text.status().code(),
                          absl::StrCat(std::string(flag.name),
                                       " must be the path of a file that can be read", cause));
    }
    file.text = *std::move(text);
    if (file.text.starts_with(kByteOrderMark)) file.text.erase(0, kByteOrderMark.size());
  }
  return files;
}

}  // namespace weft
