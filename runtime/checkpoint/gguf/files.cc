#include "runtime/checkpoint/gguf/files.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/header.h"

namespace weft::gguf {
namespace {

constexpr std::string_view kEnding = ".gguf";
constexpr std::string_view kPartEnding = "-#####-of-#####.gguf";  // A # stands for a digit.
constexpr int kMostParts = 999;

// 0 if the name is not that of a part.
int CountParts(std::string_view name) {
  const auto fits = [](char c, char model) {
    return model == '#' ? absl::ascii_isdigit(c) : c == model;
  };
  name.remove_prefix(name.size() - std::min(name.size(), kPartEnding.size()));
  if (!std::ranges::equal(name, kPartEnding, fits)) return 0;
  const int count = std::stoi(std::string(name.substr(kPartEnding.rfind('-') + 1)));
  return count <= kMostParts ? count : 0;
}

absl::Status CheckIsPart(const JsonField& metadata, int index, int count, const std::string& path) {
  const int said_count = std::max(1, metadata["split.count"].Or(1));
  const int64_t said_index = metadata["split.no"].Or(0);
  WEFT_RETURN_IF_ERROR(metadata.status());
  if (said_index == index && said_count == count) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      path, ": it is part ", said_index + 1, " of ", said_count,
      ", but its name does not say so; keep the names that end in -00001-of-0000N.gguf"));
}

}  // namespace

bool IsFile(const std::filesystem::path& model) {
  std::error_code no_such_file;
  return std::filesystem::is_regular_file(model, no_such_file);
}

std::string StemOf(const std::string& name) {
  const std::string_view ending = CountParts(name) > 0      ? kPartEnding
                                  : name.ends_with(kEnding) ? kEnding
                                                            : "";
  return name.substr(0, name.size() - ending.size());
}

std::vector<std::string> PartsOf(const std::string& name) {
  const int count = CountParts(name);
  if (count == 0) return {name};
  std::vector<std::string> parts;
  for (int part = 1; part <= count; ++part) {
    parts.push_back(absl::StrFormat("%s-%05d-of-%05d.gguf", StemOf(name), part, count));
  }
  return parts;
}

absl::StatusOr<Files> Files::Open(const std::filesystem::path& path) {
  const std::vector<std::string> paths = PartsOf(path.string());
  const int count = static_cast<int>(paths.size());
  std::optional<Files> files;
  for (int index = 0; index < count; ++index) {
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<TensorFile> part, TensorFile::Open(paths[index]));
    WEFT_ASSIGN_OR_RETURN(
        Header header,
        ReadHeader(std::bind_front(&TensorFile::ReadAt, part.get()), part->size(), part->path()));
    WEFT_RETURN_IF_ERROR(CheckIsPart(header.metadata, index, count, part->path()));
    if (!files) files = Files{header.metadata};
    part->SetTensors(std::move(header.tensors), header.data_start);
    for (const StoredTensor& tensor : part->tensors()) {
      if (!files->tensors.emplace(tensor.name, &tensor).second) return tensor.Error("comes twice");
    }
    files->parts.push_back(std::move(part));
  }
  const JsonField total = files->metadata["split.tensors.count"];
  if (total.is_set() && std::cmp_not_equal(total.Or(0), files->tensors.size())) {
    total.RefuseValue(absl::StrCat("the parts hold ", files->tensors.size(),
                                   " tensors; check that all are of the same model"));
  }
  WEFT_RETURN_IF_ERROR(total.status());
  return *std::move(files);
}

const StoredTensor* Files::Find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : found->second;
}

}  // namespace weft::gguf
