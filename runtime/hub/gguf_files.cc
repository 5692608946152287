#include "runtime/hub/gguf_files.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/field_error.h"
#include "runtime/checkpoint/gguf/files.h"

namespace weft::hub {
namespace {

constexpr size_t kMostNamesShown = 40;

// Whether the label stands alone in the name, in any case: Q4_K is not in Q4_K_M, nor F16 in BF16.
bool HasLabel(const std::string& name, const std::string& label) {
  const std::string text = "-" + absl::AsciiStrToLower(name) + "-";
  const std::string wanted = absl::AsciiStrToLower(label);
  for (size_t at = text.find(wanted, 1); at != text.npos && at + wanted.size() < text.size();
       at = text.find(wanted, at + 1)) {
    const char after = text[at + wanted.size()];
    if (!absl::ascii_isalnum(text[at - 1]) && !absl::ascii_isalnum(after) && after != '_')
      return true;
  }
  return false;
}

// The first part of each model. Beside them lie image encoders, drafters and calibration data.
FileNames ModelsAmong(const FileNames& names) {
  FileNames models;
  for (const std::string& name : names) {
    const bool is_other = HasLabel(name, "mmproj") ||
                          name.substr(name.find('/') + 1).starts_with("mtp-") ||
                          name.starts_with("imatrix") || name.ends_with("imatrix.gguf");
    if (name.ends_with(".gguf") && !is_other) models.insert(gguf::PartsOf(name)[0]);
  }
  return models;
}

// What a name ends in, such as Q4_K_M.
std::string ListLabels(const FileNames& models) {
  std::set<std::string> labels;
  for (const std::string& name : models) {
    const std::string stem = gguf::StemOf(name);
    if (labels.size() < kMostNamesShown) labels.insert(stem.substr(stem.find_last_of("-./") + 1));
  }
  return absl::StrJoin(labels, ", ");
}

}  // namespace

bool MayHoldGguf(const std::string& folder, const std::string& quantization) {
  return HasLabel(folder, quantization) || quantization.starts_with(folder + "/");
}

absl::StatusOr<std::vector<std::string>> ChooseGguf(const std::string& place,
                                                    const FileNames& names,
                                                    const std::string& quantization) {
  const auto refuse = [&](const std::string& problem) {
    return absl::FailedPreconditionError(place + problem);
  };
  const FileNames models = ModelsAmong(names);
  FileNames found;
  for (const std::string& name : models) {
    if (HasLabel(name, quantization)) found.insert(name);
  }
  // Unsloth's own mixtures have the same labels, after UD.
  const auto is_mixture = [&](const std::string& name) {
    return HasLabel(name, "UD-" + quantization);
  };
  if (!std::ranges::all_of(found, is_mixture)) std::erase_if(found, is_mixture);
  if (names.contains(quantization)) found = {quantization};
  if (found.empty()) {
    return refuse(absl::StrCat(" has no GGUF file for ", quantization,
                               models.empty() ? "" : "; it has " + ListLabels(models)));
  }
  if (found.size() > 1) {
    return refuse(absl::StrCat(" has both ", Quoted(*found.begin()), " and ",
                               Quoted(*found.rbegin()),
                               "; put the file's whole name after the colon"));
  }
  std::vector<std::string> parts = gguf::PartsOf(*found.begin());
  for (const std::string& part : parts) {
    if (!names.contains(part)) return refuse(" lacks the part " + Quoted(part));
  }
  return parts;
}

absl::Status AskForQuantization(const std::string& model, const FileNames& names) {
  return absl::FailedPreconditionError(absl::StrCat(model, " holds GGUF files; name one as ", model,
                                                    ":QUANTIZATION, with one of ",
                                                    ListLabels(ModelsAmong(names))));
}

}  // namespace weft::hub
