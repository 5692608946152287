#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"

namespace weft {

struct DeviceModel;
struct Inventory;
struct PeftFiles;

inline constexpr int kMostAdapters = 256;

struct AdapterInfo {
  std::string name;
  std::string fingerprint;
  int rank = 0;  // The highest of any layer.
  size_t bytes = 0;
};

// One version of an adapter. It lasts until it has lost its name and its last request has ended.
struct ServedAdapter {
  AdapterInfo info;
  uint64_t serial = 0;  // No other version has it.
  std::unique_ptr<Adapter> weights;
};

// Puts the adapter's name before an error's message.
absl::Status AboutAdapter(const std::string& name, const absl::Status& status);

// Finds what is wrong with the options, short of reading weights.
absl::Status CheckAdapterOptions(const AdapterOptions& options, const std::string& model_name,
                                 const Inventory& inventory);

// The adapters that requests may name. Thread-safe. Only a change waits for another change.
class AdapterSet {
 public:
  struct Base {
    std::string name;
    std::string fingerprint;
  };

  // `device` outlives it. Without a folder, Load and Unload give PERMISSION_DENIED.
  AdapterSet(const DeviceModel& device, Base base, std::optional<std::filesystem::path> folder);

  // These may lie anywhere, and take none of the room for later ones.
  absl::Status LoadInitial(std::span<const AdapterSource> sources);

  // `path` must be inside the folder, and may be relative to it. After an error, nothing has
  // changed.
  absl::StatusOr<AdapterInfo> Load(const std::string& name, const std::string& path, bool replace);
  absl::Status Unload(const std::string& name);

  // Null for the base model, whose name may be left empty.
  absl::StatusOr<std::shared_ptr<const ServedAdapter>> Find(const std::string& model) const;
  std::vector<AdapterInfo> List() const;  // By name.
  // The most that may have a name at once.
  int capacity() const;

 private:
  absl::Status CheckChangesAllowed() const;
  // These require `change_mutex_`.
  absl::StatusOr<AdapterInfo> Add(const std::string& name, const PeftFiles& files, bool replace);
  size_t BytesHeld();
  absl::Status CheckRoomFor(size_t bytes);

  const DeviceModel& device_;
  const Base base_;
  const std::optional<std::filesystem::path> folder_;

  std::mutex change_mutex_;
  std::optional<size_t> most_bytes_;  // Unset until the initial ones are loaded.
  uint64_t last_serial_ = 0;
  std::vector<std::pair<std::weak_ptr<const ServedAdapter>, size_t>> versions_;  // With its bytes.

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const ServedAdapter>> named_;  // Changed under both.
};

}  // namespace weft
