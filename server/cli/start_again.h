#pragma once

#include <string>

namespace weft {

// Replaces this process with a new run of its own command, which has one more flag. The process id
// and the standard streams stay, and all else is closed. Returns, and logs why, only if it cannot.
void StartAgainWith(const std::string& flag);

}  // namespace weft
