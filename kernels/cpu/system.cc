#include "kernels/cpu/system.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

#include "kernels/cpu/cpu.h"

namespace weft {
namespace cpu {
namespace {

// The number after `key` on a line of the file, past `skip` others. "max" and -1 give nothing.
std::optional<size_t> ReadNumber(const std::string& path, std::string_view key = "", int skip = 0) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::istringstream words(line.substr(key.size()));
    int64_t number = 0;
    for (int i = 0; i <= skip; ++i) words >> number;
    if (words && number >= 0) return number;
  }
  return std::nullopt;
}

struct Cgroup {
  std::string folder;
  bool is_version_2;
};

// This process's groups and those above them, up to the mount itself: a container may see its own
// group there, whatever the path says.
std::vector<Cgroup> Cgroups(const std::string& root, const std::string& controller) {
  std::vector<Cgroup> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    const std::string mount = root + "/sys/fs/cgroup" + (is_version_2 ? "" : "/" + controller);
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      groups.push_back({mount + path, is_version_2});
    }
  }
  return groups;
}

}  // namespace

DeviceMemory SystemMemory(const std::string& root) {
  const auto read = [&](std::string_view key, int fallback) {
    const std::optional<size_t> kibibytes = ReadNumber(root + "/proc/meminfo", key);
    return kibibytes ? *kibibytes * 1024 : static_cast<size_t>(sysconf(fallback)) * getpagesize();
  };
  DeviceMemory memory{read("MemTotal:", _SC_PHYS_PAGES), read("MemAvailable:", _SC_AVPHYS_PAGES)};

  for (const auto& [folder, is_version_2] : Cgroups(root, "memory")) {
    const std::optional<size_t> limit =
        ReadNumber(folder + (is_version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
    if (!limit) continue;
    size_t used = ReadNumber(folder + (is_version_2 ? "/memory.current" : "/memory.usage_in_bytes"))
                      .value_or(0);
    // Cached files, such as the checkpoint just read, count as used but are given up on demand.
    for (const char* list : {"active_file ", "inactive_file "}) {
      const std::string key = std::string(is_version_2 ? "" : "total_") + list;
      used -= std::min(used, ReadNumber(folder + "/memory.stat", key).value_or(0));
    }
    memory.total = std::min(memory.total, *limit);
    memory.available = std::min(memory.available, *limit - std::min(*limit, used));
  }
  return memory;
}

std::optional<int> ProcessorQuota(const std::string& root) {
  std::optional<int> tightest;
  for (const auto& [folder, is_version_2] : Cgroups(root, "cpu")) {
    const auto quota = ReadNumber(folder + (is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
    const auto period = is_version_2 ? ReadNumber(folder + "/cpu.max", "", 1)
                                     : ReadNumber(folder + "/cpu.cfs_period_us");
    if (!quota || !period || *period == 0) continue;
    const auto processors = static_cast<int>(CeilDiv(*quota, *period));
    tightest = std::min(processors, tightest.value_or(processors));
  }
  return tightest;
}

}  // namespace cpu

int AvailableThreads() {
  cpu_set_t allowed;
  const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(processors, cpu::ProcessorQuota().value_or(processors)));
}

}  // namespace weft
