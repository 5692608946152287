#include "runtime/generator/adapter_set.h"

#include <xxhash.h>

#include <algorithm>
#include <new>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/base/field_error.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/checkpoint/peft.h"
#include "runtime/generator/device_model.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNameBytes = 256;
constexpr size_t kMostPathBytes = 4096;

// Whatever is wrong with the files, the caller has named the wrong ones.
template <typename T>
absl::StatusOr<T> FromFiles(absl::StatusOr<T> read) {
  const absl::Status& status = read.status();
  if (absl::IsDataLoss(status) || absl::IsNotFound(status) || absl::IsFailedPrecondition(status) ||
      absl::IsUnimplemented(status)) {
    return absl::InvalidArgumentError(status.message());
  }
  return read;
}

absl::Status CheckName(const std::string& name, const std::string& model_name) {
  // A metric lists the names with commas between them.
  const auto is_banned = [](char c) { return c == ',' || absl::ascii_iscntrl(c); };
  if (name.empty() || name.size() > kMostNameBytes || std::ranges::any_of(name, is_banned) ||
      FindInvalidUtf8(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a name has from 1 to ", kMostNameBytes, " bytes of text, with no comma"));
  }
  if (name == model_name) return absl::InvalidArgumentError("that is the model's own name");
  return absl::OkStatus();
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_normal().lexically_relative(folder.lexically_normal());
  return !relative.empty() && *relative.begin() != "..";
}

// Follows links, which must not lead out either. An error tells nothing of what lies outside.
absl::StatusOr<PeftFiles> FilesInside(const fs::path& folder, const std::string& path) {
  absl::Status outside =
      absl::PermissionDeniedError(Quoted(path) + " is not inside the server's --lora-folder");
  if (path.empty() || path.size() > kMostPathBytes || path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("a path has from 1 to ", kMostPathBytes, " bytes, with no NUL"));
  }
  std::error_code error;
  const fs::path given = fs::absolute(folder, error);
  const fs::path real = fs::canonical(folder, error);
  if (error) return absl::FailedPreconditionError("--lora-folder: " + error.message());
  if (!IsInside(given / path, given) && !IsInside(real / path, real)) return outside;
  PeftFiles files((real / path).lexically_normal());
  for (fs::path* file : {&files.config, &files.weights}) {
    *file = fs::weakly_canonical(*file, error);
    if (error || !IsInside(*file, real)) return outside;
  }
  return files;
}

absl::StatusOr<PeftAdapter> OpenFitting(const PeftFiles& files, const Inventory& inventory) {
  WEFT_ASSIGN_OR_RETURN(PeftAdapter adapter, PeftAdapter::Open(files));
  WEFT_RETURN_IF_ERROR(CheckAdapterFits(adapter, inventory));
  return adapter;
}

}  // namespace

absl::Status AboutAdapter(const std::string& name, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("adapter ", Quoted(name), ": ", status.message())};
}

absl::Status CheckAdapterOptions(const AdapterOptions& options, const std::string& model_name,
                                 const Inventory& inventory) {
  if (std::error_code error; options.folder && !fs::is_directory(*options.folder, error)) {
    return absl::InvalidArgumentError("--lora-folder " + options.folder->string() +
                                      " is not a folder");
  }
  if (options.room_mebibytes && !options.folder) {
    return absl::InvalidArgumentError("--lora-memory needs --lora-folder");
  }
  for (std::set<std::string> names; const auto& [name, folder] : options.initial) {
    absl::Status status = CheckName(name, model_name);
    if (!names.insert(name).second) status.Update(absl::InvalidArgumentError("it is named twice"));
    if (status.ok()) status = FromFiles(OpenFitting(PeftFiles(folder), inventory)).status();
    WEFT_RETURN_IF_ERROR(AboutAdapter(name, status));
  }
  return absl::OkStatus();
}

AdapterSet::AdapterSet(const DeviceModel& device, Base base, std::optional<fs::path> folder)
    : device_(device), base_(std::move(base)), folder_(std::move(folder)) {}

absl::Status AdapterSet::LoadInitial(std::span<const AdapterSource> sources) {
  const std::lock_guard changing(change_mutex_);
  for (const auto& [name, folder] : sources) {
    WEFT_RETURN_IF_ERROR(AboutAdapter(name, Add(name, PeftFiles(folder), false).status()));
  }
  most_bytes_ = BytesHeld() + device_.adapter_room;
  return absl::OkStatus();
}

absl::StatusOr<AdapterInfo> AdapterSet::Load(const std::string& name, const std::string& path,
                                             bool replace) {
  WEFT_RETURN_IF_ERROR(CheckChangesAllowed());
  const absl::StatusOr<PeftFiles> files = FromFiles(FilesInside(*folder_, path));
  WEFT_RETURN_IF_ERROR(AboutAdapter(name, files.status()));
  const std::lock_guard changing(change_mutex_);
  absl::StatusOr<AdapterInfo> added;
  try {
    added = Add(name, *files, replace);
  } catch (const std::bad_alloc&) {
    added = absl::ResourceExhaustedError("the host ran out of memory while reading it");
  }
  WEFT_RETURN_IF_ERROR(AboutAdapter(name, added.status()));
  return added;
}

absl::Status AdapterSet::Unload(const std::string& name) {
  WEFT_RETURN_IF_ERROR(CheckChangesAllowed());
  const std::lock_guard changing(change_mutex_);
  std::unique_lock lock(mutex_);
  const auto version = named_.extract(name);
  lock.unlock();  // Freeing it may wait for the device.
  if (version.empty()) return absl::NotFoundError("there is no adapter " + Quoted(name));
  LogInfo("unloaded the adapter " + Quoted(name));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const ServedAdapter>> AdapterSet::Find(
    const std::string& model) const {
  if (model.empty() || model == base_.name) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const auto found = named_.find(model); found != named_.end()) return found->second;
  constexpr size_t kMostShown = 4;
  std::string known = Quoted(base_.name);
  for (size_t shown = 0; const auto& [name, version] : named_) {
    if (shown++ < kMostShown) absl::StrAppend(&known, ", ", Quoted(name));
  }
  if (named_.size() > kMostShown) {
    absl::StrAppend(&known, " and ", named_.size() - kMostShown, " more adapters");
  }
  return FieldError{.field = "model",
                    .problem = absl::StrCat("is ", Quoted(model), "; this server has only ", known),
                    .code = absl::StatusCode::kNotFound}
      .ToStatus();
}

std::vector<AdapterInfo> AdapterSet::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<AdapterInfo> all;
  all.reserve(named_.size());
  for (const auto& [name, version] : named_) all.push_back(version->info);
  return all;
}

int AdapterSet::capacity() const {
  const std::lock_guard lock(mutex_);
  return folder_ ? kMostAdapters : static_cast<int>(named_.size());
}

absl::Status AdapterSet::CheckChangesAllowed() const {
  if (folder_) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "adapters cannot be changed while serving; to allow it, start the server with --lora-folder");
}

absl::StatusOr<AdapterInfo> AdapterSet::Add(const std::string& name, const PeftFiles& files,
                                            bool replace) {
  WEFT_RETURN_IF_ERROR(CheckName(name, base_.name));
  if (named_.contains(name) && !replace) {
    return absl::AlreadyExistsError("it is loaded already; unload it, or ask to replace it");
  }
  if (!named_.contains(name) && named_.size() == kMostAdapters) {
    return absl::FailedPreconditionError(
        absl::StrCat("there are ", kMostAdapters, " adapters already; unload one"));
  }
  const Model& model = *device_.model;
  WEFT_ASSIGN_OR_RETURN(const PeftAdapter stored, FromFiles(OpenFitting(files, model.inventory())));
  const Traits traits = device_.backend->traits();
  const DType held_as = traits.has_one_float_type ? traits.activations : stored.dtype;
  WEFT_RETURN_IF_ERROR(CheckRoomFor(stored.values() * SizeOf(held_as)));
  WEFT_ASSIGN_OR_RETURN(const ReadAdapter read,
                        FromFiles(ReadAdapterWeights(stored, model.sites())));
  auto [weights, failure] = device_.backend->LoadAdapter(read.weights);
  if (weights == nullptr) return absl::ResourceExhaustedError(failure);
  WEFT_RETURN_IF_ERROR(CheckRoomFor(weights->bytes()));  // Now with its padding.

  const uint64_t hash =
      XXH3_64bits_withSeed(base_.fingerprint.data(), base_.fingerprint.size(), read.digest);
  AdapterInfo info{name, absl::StrFormat("%016x", hash), stored.highest_rank(), weights->bytes()};
  auto version = std::make_shared<const ServedAdapter>(info, ++last_serial_, std::move(weights));
  versions_.emplace_back(version, info.bytes);
  {
    const std::lock_guard lock(mutex_);
    named_[name].swap(version);
  }
  LogInfo(absl::StrFormat("loaded the adapter %s: rank %d, %s, fingerprint %s", Quoted(name),
                          info.rank, DescribeBytes(info.bytes), info.fingerprint));
  return info;
}

size_t AdapterSet::BytesHeld() {
  std::erase_if(versions_, [](const auto& version) { return version.first.expired(); });
  size_t bytes = 0;
  for (const auto& version : versions_) bytes += version.second;
  return bytes;
}

absl::Status AdapterSet::CheckRoomFor(size_t bytes) {
  const size_t held = BytesHeld();
  if (!most_bytes_ || held + bytes <= *most_bytes_) return absl::OkStatus();
  size_t named = 0;
  for (const auto& [name, version] : named_) named += version->info.bytes;
  const std::string lack =
      absl::StrCat("it needs ", DescribeBytes(bytes), ", and only ",
                   DescribeBytes(*most_bytes_ - held), " is free for adapters (--lora-memory)");
  // Clients try again on RESOURCE_EXHAUSTED, so it is only for a lack that passes.
  if (named + bytes > *most_bytes_) return absl::FailedPreconditionError(lack);
  return absl::ResourceExhaustedError(lack + "; an old version is held until its requests end");
}

}  // namespace weft
