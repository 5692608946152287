#include "runtime/hub/hub.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/checkpoint/peft.h"
#include "runtime/hub/cache.h"
#include "runtime/hub/download.h"
#include "runtime/hub/gguf_files.h"
#include "runtime/hub/gguf_outline.h"
#include "runtime/hub/needed_files.h"
#include "runtime/hub/repository.h"
#include "runtime/hub/waiting.h"

namespace weft {
namespace hub {
namespace {

namespace fs = std::filesystem;

struct HubName {
  std::string name;
  std::string revision;
  std::string quantization;  // Of a GGUF file, if one is meant.
};

// Whether `text` is words joined by slashes, and so stays inside any folder it is appended to.
bool IsWordPath(const std::string& text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.+/").find(c) != std::string_view::npos;
  };
  const std::string framed = "/" + text + "/";
  return std::ranges::all_of(text, allowed) && framed.find("//") == framed.npos &&
         framed.find("/.") == framed.npos;
}

absl::StatusOr<HubName> ParseHubName(const std::string& model) {
  const size_t at = model.find('@');
  const size_t colon = model.find(':');
  const auto after = [&](size_t mark, char next) {
    return model.substr(mark + 1, model.find(next, mark) - mark - 1);
  };
  HubName parsed{model.substr(0, std::min(at, colon)), at == model.npos ? "main" : after(at, ':'),
                 colon == model.npos ? "" : after(colon, '@')};
  if (colon == model.npos && model.ends_with(".gguf"))
    return absl::NotFoundError(model + ": no such file");
  // The cache spells a slash as "--", so the hub allows that in no name.
  if (!IsWordPath(parsed.name) || std::ranges::count(parsed.name, '/') != 1 ||
      parsed.name.find("--") != model.npos) {
    return absl::NotFoundError(
        model + ": no such folder (a hub name is owner/name[:quantization][@revision])");
  }
  if (!IsWordPath(parsed.revision)) {
    return absl::InvalidArgumentError(model + ": after @ must come a branch, a tag or a commit");
  }
  if (colon != model.npos && !IsWordPath(parsed.quantization)) {
    return absl::InvalidArgumentError(model + ": after : must come a quantization, such as Q4_K_M");
  }
  std::error_code error;
  if (at == model.npos && colon == model.npos &&
      fs::is_directory(fs::path(model).parent_path(), error)) {
    return absl::NotFoundError(
        absl::StrCat(model, ": no such folder (for the hub's model, write ", model, "@main)"));
  }
  return parsed;
}

ResolvedModel LocalModel(const fs::path& folder) {
  std::error_code error;
  const fs::path full = (fs::absolute(folder, error) / "").lexically_normal();
  return {.path = folder, .name = full.parent_path().filename()};
}

FileNames NamesIn(const Repository::Listing& listing) {
  FileNames names;
  for (const auto& [name, file] : listing) names.insert(name);
  return names;
}

bool HasFileOfType(const FileNames& names, std::string_view ending) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return name.ends_with(ending); });
}

// With the files in folders, where large GGUF files often are. It serves only to word an error.
FileNames AllNames(Repository& repository, const std::string& commit, const FileNames& known) {
  const absl::StatusOr<Repository::Listing> all =
      repository.List(commit, [](const std::string&) { return true; }, 1);
  return all.ok() ? NamesIn(*all) : known;
}

// A model in the cache.
struct Pulled {
  std::string commit;
  fs::path path;
  std::shared_ptr<const fs::path> outline;
};

absl::Status Fetch(Repository& repository, const std::string& commit,
                   const std::vector<RemoteFile>& files, const Cache& cache,
                   const HubOptions& options) {
  WEFT_RETURN_IF_ERROR(DownloadBlobs(repository, commit, files, cache, options));
  for (const RemoteFile& file : files) WEFT_RETURN_IF_ERROR(cache.Link(commit, file));
  return absl::OkStatus();
}

// A read-only cache that has the model is still good to serve from.
void NoteRevision(const HubName& model, const std::string& commit, const Cache& cache,
                  const HubOptions& options) {
  if (const absl::Status status = cache.SetRevision(model.revision, commit); !status.ok()) {
    Warn(options, std::string(status.message()));
  }
}

absl::StatusOr<Pulled> PullGguf(const HubName& model, const Cache& cache, int first_attempts,
                                const HubOptions& options) {
  Repository repository(model.name, options);
  WEFT_ASSIGN_OR_RETURN(const std::string commit,
                        repository.FindCommit(model.revision, first_attempts));
  const auto may_hold_it = [&](const std::string& folder) {
    return MayHoldGguf(folder, model.quantization);
  };
  WEFT_ASSIGN_OR_RETURN(const Repository::Listing listing,
                        repository.List(commit, may_hold_it, first_attempts));
  const FileNames names = NamesIn(listing);
  const auto chosen = ChooseGguf(model.name, names, model.quantization);
  if (!chosen.ok()) {
    const auto among_all =
        ChooseGguf(model.name, AllNames(repository, commit, names), model.quantization);
    return among_all.ok() ? chosen.status() : among_all.status();
  }
  const std::vector<std::string>& parts = *chosen;
  std::vector<RemoteFile> files;
  files.reserve(parts.size());
  for (const std::string& part : parts) files.push_back(listing.at(part));
  const auto is_cached = [&](const RemoteFile& file) {
    return cache.Find(commit, file).has_value();
  };
  if (!std::ranges::all_of(files, is_cached)) {
    WEFT_ASSIGN_OR_RETURN(const auto outline, FetchGgufOutline(repository, commit, files, cache));
    if (options.skip_weights) return Pulled{commit, *outline, outline};
    int64_t bytes = 0;
    for (const RemoteFile& file : files) bytes += file.size;
    if (options.check_settings) WEFT_RETURN_IF_ERROR(options.check_settings(*outline, bytes));
  }
  WEFT_RETURN_IF_ERROR(Fetch(repository, commit, files, cache, options));
  NoteRevision(model, commit, cache, options);
  return Pulled{commit, cache.Snapshot(commit) / parts[0]};
}

absl::StatusOr<Pulled> PullFolder(const HubName& model, const Cache& cache, int first_attempts,
                                  const HubOptions& options) {
  Repository repository(model.name, options);
  WEFT_ASSIGN_OR_RETURN(std::string commit, repository.FindCommit(model.revision, first_attempts));
  const auto has_templates = [](const std::string& folder) { return folder == kTemplateFolder; };
  WEFT_ASSIGN_OR_RETURN(const Repository::Listing listing,
                        repository.List(commit, has_templates, first_attempts));
  const FileNames names = NamesIn(listing);
  const auto fetch = [&](const FileNames& wanted) -> absl::Status {
    std::vector<RemoteFile> files;
    for (const std::string& name : wanted) files.push_back(listing.at(name));
    return Fetch(repository, commit, files, cache, options);
  };

  // A repository of GGUF files may have a config.json too.
  if (!HasFileOfType(names, ".safetensors")) {
    const FileNames all = AllNames(repository, commit, names);
    if (HasFileOfType(all, ".gguf")) return AskForQuantization(model.name, all);
  }
  WEFT_ASSIGN_OR_RETURN(const FileNames settings, SettingsFiles(model.name, names));
  // It only helps a later run without the hub, and the cache may be read-only.
  cache.SaveListing(commit, listing).IgnoreError();
  WEFT_RETURN_IF_ERROR(fetch(settings));
  const fs::path snapshot = cache.Snapshot(commit);
  const auto fetch_one = [&](const std::string& name) { return fetch({name}); };
  WEFT_ASSIGN_OR_RETURN(const FileNames weights,
                        WeightFiles(model.name, names, snapshot, fetch_one));
  // The revision goes on naming the last snapshot that can be served.
  if (options.skip_weights) return Pulled{commit, snapshot};

  const auto is_cached = [&](const std::string& name) {
    return cache.Find(commit, listing.at(name)).has_value();
  };
  if (options.check_settings && !std::ranges::all_of(weights, is_cached)) {
    int64_t weight_bytes = 0;
    for (const std::string& name : weights) weight_bytes += listing.at(name).size;
    WEFT_RETURN_IF_ERROR(options.check_settings(snapshot, weight_bytes));
  }
  WEFT_RETURN_IF_ERROR(fetch(weights));
  NoteRevision(model, commit, cache, options);
  return Pulled{commit, snapshot};
}

absl::StatusOr<Pulled> FindCached(const HubName& model, const Cache& cache) {
  WEFT_ASSIGN_OR_RETURN(const std::string commit, cache.FindCommit(model.revision));
  if (model.quantization.empty()) {
    WEFT_RETURN_IF_ERROR(cache.CheckIsWhole(commit));
    return Pulled{commit, cache.Snapshot(commit)};
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                        ChooseGguf("the cache", cache.FilesOf(commit), model.quantization));
  return Pulled{commit, cache.Snapshot(commit) / parts[0]};
}

absl::StatusOr<Pulled> PullAdapter(const HubName& adapter, const Cache& cache, int first_attempts,
                                   const HubOptions& options) {
  Repository repository(adapter.name, options);
  WEFT_ASSIGN_OR_RETURN(const std::string commit,
                        repository.FindCommit(adapter.revision, first_attempts));
  const auto no_folder = [](const std::string&) { return false; };
  WEFT_ASSIGN_OR_RETURN(const Repository::Listing listing,
                        repository.List(commit, no_folder, first_attempts));
  std::vector<RemoteFile> files;
  for (const char* name : PeftFiles::kNames) {
    if (!listing.contains(name)) {
      return absl::FailedPreconditionError(absl::StrCat(adapter.name, " has no ", name));
    }
    files.push_back(listing.at(name));
  }
  WEFT_RETURN_IF_ERROR(Fetch(repository, commit, files, cache, options));
  NoteRevision(adapter, commit, cache, options);
  return Pulled{commit, cache.Snapshot(commit)};
}

absl::StatusOr<Pulled> FindCachedAdapter(const HubName& adapter, const Cache& cache) {
  WEFT_ASSIGN_OR_RETURN(const std::string commit, cache.FindCommit(adapter.revision));
  const FileNames names = cache.FilesOf(commit);
  for (const char* name : PeftFiles::kNames) {
    if (!names.contains(name)) return absl::NotFoundError(absl::StrCat(name, " is missing"));
  }
  return Pulled{commit, cache.Snapshot(commit)};
}

absl::StatusOr<Pulled> PullOrFallBack(const HubName& model, const Cache& cache,
                                      const absl::StatusOr<Pulled>& cached,
                                      decltype(PullFolder) pull, const HubOptions& options) {
  if (options.offline) {
    if (cached.ok()) return *cached;
    return absl::UnavailableError(absl::StrCat(
        "HF_HUB_OFFLINE is set, and ", options.cache.string(), " has no whole copy of ", model.name,
        "@", model.revision, ": ", cached.status().message()));
  }
  // With a copy at hand, a hub that is down is not worth waiting for.
  absl::StatusOr<Pulled> pulled =
      pull(model, cache, cached.ok() ? 1 : options.max_attempts, options);
  const absl::Status& status = pulled.status();
  if (cached.ok() && (absl::IsUnavailable(status) || absl::IsPermissionDenied(status) ||
                      absl::IsNotFound(status))) {
    Warn(options, absl::StrCat(status.message(), "; using the cached commit ", cached->commit));
    return *cached;
  }
  return pulled;
}

}  // namespace
}  // namespace hub

absl::StatusOr<ResolvedModel> ResolveModel(std::string_view model, const HubOptions& options) {
  const std::string text(model);
  std::error_code error;
  const std::filesystem::file_status found = std::filesystem::status(text, error);
  if (is_directory(found)) return hub::LocalModel(text);
  if (is_regular_file(found)) {
    // A mistaken path, such as that of config.json, is told apart here.
    WEFT_RETURN_IF_ERROR(gguf::Files::Open(text).status());
    return ResolvedModel{.path = text,
                         .name = gguf::StemOf(std::filesystem::path(text).filename())};
  }
  if (exists(found))
    return absl::InvalidArgumentError(text + " is neither a folder nor a GGUF file");
  if (!status_known(found)) return absl::FailedPreconditionError(text + ": " + error.message());

  WEFT_ASSIGN_OR_RETURN(const hub::HubName parsed, hub::ParseHubName(text));
  const hub::Cache cache(options.cache, parsed.name);
  const auto pull = parsed.quantization.empty() ? hub::PullFolder : hub::PullGguf;
  WEFT_ASSIGN_OR_RETURN(
      const hub::Pulled pulled,
      hub::PullOrFallBack(parsed, cache, hub::FindCached(parsed, cache), pull, options));
  const std::string label = parsed.quantization.empty() ? "" : ":" + parsed.quantization;
  return ResolvedModel{pulled.path, parsed.name + label, pulled.commit, pulled.outline};
}

absl::StatusOr<ResolvedModel> ResolveAdapter(const std::string& adapter,
                                             const HubOptions& options) {
  std::error_code error;
  if (std::filesystem::is_directory(adapter, error)) return hub::LocalModel(adapter);
  if (std::filesystem::exists(adapter, error) || adapter.find(':') != std::string::npos) {
    return absl::InvalidArgumentError(adapter + " is neither a folder nor owner/name[@revision]");
  }
  WEFT_ASSIGN_OR_RETURN(const hub::HubName parsed, hub::ParseHubName(adapter));
  const hub::Cache cache(options.cache, parsed.name);
  WEFT_ASSIGN_OR_RETURN(const hub::Pulled pulled,
                        hub::PullOrFallBack(parsed, cache, hub::FindCachedAdapter(parsed, cache),
                                            hub::PullAdapter, options));
  return ResolvedModel{pulled.path, parsed.name, pulled.commit};
}

}  // namespace weft
