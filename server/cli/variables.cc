#include "server/cli/variables.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/spelling.h"

namespace weft {
namespace {

constexpr char kPrefix[] = "WEFT_";

// Read by the project's scripts, its tests and the GPU simulator.
constexpr std::string_view kToolPrefixes[] = {"WEFT_BUILD_",  "WEFT_CACHE", "WEFT_CMAKE_",
                                              "WEFT_GPUSIM_", "WEFT_SOAK_", "WEFT_TEST_"};

std::string NameFor(const Flag& flag) {
  return kPrefix + absl::StrReplaceAll(absl::AsciiStrToUpper(flag.name.substr(2)), {{"-", "_"}});
}

// For a Service called weft-grpc, Kubernetes gives every pod WEFT_GRPC_PORT=tcp://ADDRESS:PORT,
// WEFT_GRPC_PORT_50051_TCP..., WEFT_GRPC_SERVICE_HOST and WEFT_GRPC_SERVICE_PORT....
bool IsServiceLink(std::string_view name, std::string_view value) {
  if (name.ends_with("_PORT") && (value.starts_with("tcp://") || value.starts_with("udp://") ||
                                  value.starts_with("sctp://"))) {
    return true;
  }
  constexpr std::string_view kPort = "_PORT_";
  const size_t port = name.rfind(kPort);
  const bool has_port_number = port != std::string_view::npos &&
                               name.substr(port + kPort.size()).find_first_of("0123456789") == 0;
  return has_port_number || name.ends_with("_SERVICE_HOST") ||
         name.find("_SERVICE_PORT") != std::string_view::npos;
}

bool IsForTools(std::string_view name) {
  return std::ranges::any_of(kToolPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

}  // namespace

std::optional<Variable> VariableFor(const Flag& flag) {
  if (flag.is_positional()) return std::nullopt;
  for (const std::string& name : {NameFor(flag), flag.second_variable}) {
    const char* value = std::getenv(name.c_str());
    if (!value || IsServiceLink(name, value)) continue;
    if (*value || flag.protects) return Variable{name, value};
  }
  return std::nullopt;
}

std::vector<UnknownVariable> FindUnknownVariables(const std::vector<Command>& commands) {
  // Those of every command, since one shell often runs a server and its clients.
  std::vector<std::string> known;
  for (const Command& command : commands) {
    for (const Flag& flag : command.flags) {
      if (!flag.is_positional()) known.push_back(NameFor(flag));
    }
  }
  std::vector<UnknownVariable> unknown;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    const std::string upper_name = absl::AsciiStrToUpper(name);
    if (!upper_name.starts_with(kPrefix) || std::ranges::count(known, name) > 0) continue;
    if (IsForTools(name) || IsServiceLink(name, text.substr(text.find('=') + 1))) continue;
    unknown.push_back({name, NearestName(upper_name, known)});
  }
  return unknown;
}

}  // namespace weft
