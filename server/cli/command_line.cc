#include <sysexits.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/cli/command.h"
#include "server/cli/hints.h"
#include "server/cli/variables.h"
#include "server/log/log.h"
#include "server/service/service.h"

namespace weft {
namespace {

constexpr int kUsageExitCode = 2;
constexpr int kInterruptedExitCode = 128 + SIGINT;

bool IsSwitch(const Flag& flag) { return !flag.is_positional() && flag.value_name.empty(); }

bool Repeats(const Flag& flag) {
  return flag.occurs == Occurs::kAnyNumber || flag.occurs == Occurs::kAtLeastOnce;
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
    CLI::Option& option =
        *parser.add_option(flag.alias.empty() ? flag.name : flag.name + "," + flag.alias)
             ->description(flag.help);
    option.type_name(flag.value_name);
    option.required(flag.occurs == Occurs::kRequired || flag.occurs == Occurs::kAtLeastOnce);
    if (Repeats(flag) || !flag.is_positional()) option.take_all();
    if (Repeats(flag) && flag.is_positional()) option.expected(1, -1)->allow_extra_args();
  }
}

// CLI11 takes "[INST] a, b [/INST]" for a list, and splits it. A NUL at the end, which no argument
// can hold, keeps it whole.
std::vector<std::string> GuardedArguments(std::vector<std::string> arguments) {
  std::ranges::reverse(arguments);  // As CLI11 wants them.
  for (std::string& argument : arguments) {
    if (argument.ends_with(']')) argument += '\0';
  }
  return arguments;
}

std::string Unguarded(const std::string& value) { return value.substr(0, value.find('\0')); }

absl::Status Set(const Flag& flag, const std::string& source, const std::string& value) {
  absl::Status status = flag.set(value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat(source, " is \"", absl::CHexEscape(value), "\"; it must be ", status.message()));
}

// The variables are read here, since some releases of CLI11 pass over one that holds a bad value.
absl::Status Apply(const CLI::App& parser, const Flag& flag) {
  const std::vector<std::string>& values = parser.get_option(flag.name)->results();
  if (!Repeats(flag) && std::ranges::adjacent_find(values, std::not_equal_to()) != values.end()) {
    return absl::InvalidArgumentError(flag.name + " is given twice, with different values");
  }
  for (const std::string& value : values) {
    WEFT_RETURN_IF_ERROR(Set(flag, flag.name, Unguarded(value)));
  }
  if (!values.empty()) return absl::OkStatus();
  const std::optional<Variable> variable = VariableFor(flag);
  return variable ? Set(flag, variable->name, variable->value) : absl::OkStatus();
}

absl::Status Prepare(const CLI::App& parser, const Command& command,
                     const std::vector<UnknownVariable>& unknown) {
  for (const Flag& flag : command.flags) WEFT_RETURN_IF_ERROR(Apply(parser, flag));
  std::vector<std::string> names;
  names.reserve(unknown.size());
  for (const UnknownVariable& variable : unknown) names.push_back(variable.name);
  if (command.prepare) WEFT_RETURN_IF_ERROR(command.prepare(names));
  for (const UnknownVariable& variable : unknown) {
    Fields fields = {{"name", variable.name}};
    if (variable.nearest) fields.push_back({"did_you_mean", *variable.nearest});
    Log(LogLevel::kWarning, "ignoring an unknown variable", fields);
  }
  return absl::OkStatus();
}

int Run(const CLI::App& parser, const Command& command,
        const std::vector<UnknownVariable>& unknown) {
  if (const absl::Status status = Prepare(parser, command, unknown); !status.ok()) {
    Log(LogLevel::kError, std::string(status.message()));
    return kUsageExitCode;
  }
  const absl::Status status = command.run();
  if (status.ok()) return EXIT_SUCCESS;
  Log(LogLevel::kError, std::string(status.message()));
  if (absl::IsCancelled(status)) return kInterruptedExitCode;
  return absl::IsUnavailable(status) ? EX_UNAVAILABLE : EXIT_FAILURE;
}

}  // namespace

int RunCommandLine(const std::vector<Command>& commands, int argc, char** argv) {
  CLI::App app("Weft runs and serves language models, on CPUs and NVIDIA GPUs.", "weft");
  app.set_version_flag("-V,--version", absl::StrCat("weft ", Version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  app.footer(
      "Examples:\n"
      "  weft run HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  weft serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
      "  weft generate --chat \"Why is the sky blue?\"\n"
      "  weft serve --help");
  for (const Command& command : commands) Declare(app, command);

  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  if (const auto problem = FindUnknownArgument(commands, arguments)) {
    Log(LogLevel::kError, *problem);
    return kUsageExitCode;
  }
  try {
    app.parse(GuardedArguments(arguments));
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ExtrasError&) {
    // CLI11's own message quotes them, and one may be a key.
    Log(LogLevel::kError, "there are too many arguments; put a text that has spaces in quotes");
    return kUsageExitCode;
  } catch (const CLI::ParseError& error) {
    Log(LogLevel::kError, absl::StrCat(error.what(), " (see --help)"));
    return kUsageExitCode;
  }
  for (const Command& command : commands) {
    const CLI::App& parser = *app.get_subcommand(command.name);
    if (parser.parsed()) return Run(parser, command, FindUnknownVariables(commands));
  }
  std::cerr << app.help();
  return kUsageExitCode;
}

}  // namespace weft
