// What the machine and this process's cgroups allow. `root` is the folder that holds proc and sys.
#pragma once

#include <optional>
#include <string>

#include "kernels/backend.h"

namespace weft::cpu {

DeviceMemory SystemMemory(const std::string& root = "");

// The tightest quota, in processors, rounded up.
std::optional<int> ProcessorQuota(const std::string& root = "");

}  // namespace weft::cpu
