#include "kernels/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <system_error>

namespace weft::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kChunkBytes = size_t{128} << 20;

// The number after `key` on a line of the file. With no key, the number that opens the file.
std::optional<size_t> ReadNumber(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    size_t number = 0;
    if (std::istringstream(line.substr(key.size())) >> number) return number;
  }
  return std::nullopt;
}

struct CgroupFiles {
  std::string_view controller;  // As /proc/self/cgroup has it.
  const char* mount;
  const char* limit;
  const char* usage;
  std::string_view stat_prefix;
};

constexpr CgroupFiles kCgroupVersions[] = {
    {"::", "/sys/fs/cgroup", "/memory.max", "/memory.current", ""},
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
     "total_"}};

void ApplyLimit(const std::string& group, const CgroupFiles& files, DeviceMemory& memory) {
  const std::optional<size_t> limit = ReadNumber(group + files.limit);
  if (!limit) return;
  size_t used = ReadNumber(group + files.usage).value_or(0);
  // Cached files, such as the checkpoint just read, count as used but are given up on demand.
  for (const char* list : {"active_file ", "inactive_file "}) {
    const std::string key = std::string(files.stat_prefix) + list;
    used -= std::min(used, ReadNumber(group + "/memory.stat", key).value_or(0));
  }
  memory.total = std::min(memory.total, *limit);
  memory.available = std::min(memory.available, *limit - std::min(*limit, used));
}

}  // namespace

Memory Allocator::Sparse(size_t bytes, std::string_view purpose) {
  if (failure_) return {};
  // The margin lets Dense align the start, and kernels read or prefetch a little past the end.
  const size_t mapped = bytes + 2 * kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    const std::error_code error(errno, std::generic_category());
    failure_ = "no memory for " + std::string(purpose) + " (" +
               std::to_string(CeilDiv(bytes, size_t{1} << 20)) + " MiB): " + error.message();
    return {};
  }
  madvise(start, mapped, MADV_NOHUGEPAGE);
  const size_t padding = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  return {{static_cast<std::byte*>(start) + padding,
           [start, mapped](std::byte* /*data*/) { munmap(start, mapped); }},
          bytes};
}

Memory Allocator::Dense(size_t bytes, std::string_view purpose) {
  Memory memory = Sparse(bytes, purpose);
  if (!failure_) madvise(memory.as<void>(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

Memory Allocator::Weights(size_t bytes) {
  if (bytes > kChunkBytes / 8) return Dense(bytes, "weights");
  std::shared_ptr<std::byte> chunk = chunk_.lock();
  if (!chunk || chunk_used_ + bytes > kChunkBytes) {
    const auto memory = std::make_shared<Memory>(Dense(kChunkBytes, "weights"));
    chunk_ = chunk = {memory, memory->as<std::byte>()};
    chunk_used_ = 0;
  }
  if (failure_) return {};
  std::byte* piece = chunk.get() + chunk_used_;
  chunk_used_ += RoundUp(bytes, size_t{64});
  return {{chunk, piece}, bytes};
}

DeviceMemory SystemMemory(const std::string& root) {
  const auto read = [&](std::string_view key, int fallback) {
    const std::optional<size_t> kibibytes = ReadNumber(root + "/proc/meminfo", key);
    return kibibytes ? *kibibytes * 1024 : static_cast<size_t>(sysconf(fallback)) * getpagesize();
  };
  DeviceMemory memory{read("MemTotal:", _SC_PHYS_PAGES), read("MemAvailable:", _SC_AVPHYS_PAGES)};

  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const CgroupFiles& files : kCgroupVersions) {
      const size_t at = line.find(files.controller);
      if (at == std::string::npos) continue;
      // Up to the mount itself, where a container may see its own group, whatever the path says.
      const std::string mount = root + files.mount;
      std::string path = line.substr(at + files.controller.size());
      for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
        path.resize(end);
        ApplyLimit(mount + path, files, memory);
      }
    }
  }
  return memory;
}

}  // namespace weft::cpu
