#include "server/cli/start_again.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <vector>

#include "server/log/log.h"

namespace weft {
namespace {

std::vector<std::string> OwnArguments() {
  std::vector<std::string> arguments;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) arguments.push_back(word);
  return arguments;
}

// The new run needs the ports, and a driver frees a GPU only when its descriptors close.
void CloseDescriptorsOnExec() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
}

}  // namespace

void StartAgainWith(const std::string& flag) {
  std::error_code error;
  // Through the link itself, the process would be called "exe".
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  std::vector<std::string> arguments = OwnArguments();
  if (!error && arguments.size() >= 2) {
    // Right after the command's name, where no "--" can have ended the flags.
    arguments.insert(arguments.begin() + 2, flag);
    std::vector<char*> pointers(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
    Log(LogLevel::kWarning, "starting again", {{"with", flag}});
    FlushLog();
    CloseDescriptorsOnExec();
    execv(program.c_str(), pointers.data());
    error.assign(errno, std::generic_category());
  }
  Log(LogLevel::kError, "cannot start again", {{"with", flag}, {"cause", error.message()}});
}

}  // namespace weft
