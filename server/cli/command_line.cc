#include <sysexits.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/status.h"
#include "server/cli/command.h"
#include "server/log/log.h"
#include "server/service/service.h"

namespace weft {
namespace {

constexpr int kUsageExitCode = 2;

bool IsPositional(const Flag& flag) { return !flag.name.starts_with("--"); }
bool IsSwitch(const Flag& flag) { return !IsPositional(flag) && flag.value_name.empty(); }

std::string VariableOf(const Flag& flag) {
  return "WEFT_" + absl::StrReplaceAll(absl::AsciiStrToUpper(flag.name.substr(2)), {{"-", "_"}});
}

void Declare(CLI::App& app, const Command& command) {
  CLI::App& parser = *app.add_subcommand(command.name, command.summary);
  parser.footer(absl::StrCat("Each option is also a variable: --some-name is WEFT_SOME_NAME.\n\n",
                             "Examples:\n", command.examples));
  for (const Flag& flag : command.flags) {
    if (IsSwitch(flag)) {
      parser.add_flag(flag.name)->description(flag.help);
      continue;
    }
    CLI::Option& option = *parser.add_option(flag.name)->description(flag.help);
    option.type_name(flag.value_name);
    option.required(flag.occurs == Occurs::kRequired || flag.occurs == Occurs::kAtLeastOnce);
    if (flag.occurs == Occurs::kAnyNumber || flag.occurs == Occurs::kAtLeastOnce) {
      option.take_all();
      if (IsPositional(flag)) option.expected(1, -1)->allow_extra_args();
    } else if (!IsPositional(flag)) {
      option.take_last();
    }
  }
}

// CLI11 takes "[INST] a, b [/INST]" for a list, and splits it. A NUL at the end, which no argument
// can hold, keeps it whole.
std::vector<std::string> GuardedArguments(int argc, char** argv) {
  std::vector<std::string> reversed;  // As CLI11 wants them.
  for (int i = argc - 1; i > 0; --i) {
    if (std::string& argument = reversed.emplace_back(argv[i]); argument.ends_with(']')) {
      argument += '\0';
    }
  }
  return reversed;
}

std::string Unguarded(const std::string& value) { return value.substr(0, value.find('\0')); }

absl::Status Set(const Flag& flag, const std::string& source, const std::string& value) {
  absl::Status status = flag.set(value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat(source, " is \"", absl::CHexEscape(value), "\"; it must be ", status.message()));
}

// For a Service called weft-grpc, Kubernetes gives every pod WEFT_GRPC_PORT=tcp://ADDRESS:PORT.
bool IsServiceLink(std::string_view variable, std::string_view value) {
  return variable.ends_with("_PORT") &&
         (value.starts_with("tcp://") || value.starts_with("udp://") ||
          value.starts_with("sctp://"));
}

// The variables are read here, since some releases of CLI11 pass over one that holds a bad value.
absl::Status Apply(const CLI::App& parser, const Flag& flag) {
  const std::vector<std::string>& values = parser.get_option(flag.name)->results();
  for (const std::string& value : values) {
    WEFT_RETURN_IF_ERROR(Set(flag, flag.name, Unguarded(value)));
  }
  if (!values.empty() || IsPositional(flag)) return absl::OkStatus();
  const std::string variable = VariableOf(flag);
  const char* value = std::getenv(variable.c_str());
  if (!value || !*value || IsServiceLink(variable, value)) return absl::OkStatus();
  return Set(flag, variable, value);
}

int Run(const CLI::App& parser, const Command& command) {
  for (const Flag& flag : command.flags) {
    if (const absl::Status status = Apply(parser, flag); !status.ok()) {
      Log(LogLevel::kError, std::string(status.message()));
      return kUsageExitCode;
    }
  }
  const absl::Status status = command.run();
  if (status.ok()) return EXIT_SUCCESS;
  Log(LogLevel::kError, std::string(status.message()));
  return absl::IsUnavailable(status) ? EX_UNAVAILABLE : EXIT_FAILURE;
}

}  // namespace

int RunCommandLine(const std::vector<Command>& commands, int argc, char** argv) {
  CLI::App app("Weft serves quantized language models over gRPC.", "weft");
  app.set_version_flag("--version", absl::StrCat("weft ", Version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  app.footer(
      "Examples:\n"
      "  weft serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  weft generate --chat \"Why is the sky blue?\"\n"
      "  weft serve --help");
  for (const Command& command : commands) Declare(app, command);

  try {
    app.parse(GuardedArguments(argc, argv));
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    Log(LogLevel::kError, absl::StrCat(error.what(), " (see --help)"));
    return kUsageExitCode;
  }
  for (const Command& command : commands) {
    const CLI::App& parser = *app.get_subcommand(command.name);
    if (parser.parsed()) return Run(parser, command);
  }
  std::cerr << app.help();
  return kUsageExitCode;
}

}  // namespace weft
