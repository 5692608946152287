// A subcommand and its flags, as plain data. Only command_line.cc sees the parser.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"

namespace weft {

// Reads one value and stores it. An error says what was expected: "a number from 0 to 1".
using Setter = std::function<absl::Status(const std::string& value)>;

enum class Occurs { kOptional, kRequired, kAnyNumber, kAtLeastOnce };

struct Flag {
  std::string name;        // "--threads", or "MODEL" for a positional argument.
  std::string value_name;  // "N". A flag with none is a switch.
  std::string help;
  Setter set;
  Occurs occurs = Occurs::kOptional;
  // The server is more open without this flag, so its variable is refused if it is empty. Any other
  // empty variable counts as unset.
  bool protects = false;
  std::string second_variable;  // Read if its own is unset.
  std::string alias;            // Another name on the command line.

  bool is_positional() const { return !name.starts_with("--"); }
};

struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Flag> flags;
  // Optional. Runs once the flags are set and before anything is logged, with the names of the
  // WEFT_* variables that no command reads. An error is a mistake in the command's use.
  std::function<absl::Status(const std::vector<std::string>& unknown_variables)> prepare;
  // Owns what the flags' setters point to.
  std::function<absl::Status()> run;
};

Command RunCommand();
Command ServeCommand();
Command GenerateCommand();
Command ChatCommand();
Command BatchCommand();
Command BenchCommand();
Command InspectCommand();
Command PullCommand();

// Parses the arguments and the WEFT_* variables, runs the command, and gives the exit code.
int RunCommandLine(const std::vector<Command>& commands, int argc, char** argv);

absl::StatusOr<int> ParseInteger(const std::string& text, int min, int max);
absl::StatusOr<double> ParseNumber(const std::string& text, double min, double max);
absl::StatusOr<uint64_t> ParseSeed(const std::string& text);
absl::StatusOr<bool> ParseSwitch(const std::string& text);
absl::StatusOr<std::string> ParseText(const std::string& text);  // Valid UTF-8.
absl::StatusOr<std::string> ParsePath(const std::string& text);  // Not empty.

// `target` is a variable, an optional or a function that takes the value.
template <typename Target, typename Parser>
Setter Store(Target&& target, Parser parse) {
  const auto setter = [parse](const auto& store) {
    return [parse, store](const std::string& text) {
      const auto value = parse(text);
      if (value.ok()) store(*value);
      return value.status();
    };
  };
  if constexpr (std::is_lvalue_reference_v<Target>) {
    return setter([&target](const auto& value) { target = value; });
  } else {
    return setter(std::forward<Target>(target));
  }
}

template <typename Target>
Setter Integer(Target&& target, int min, int max = std::numeric_limits<int>::max()) {
  return Store(std::forward<Target>(target),
               [=](const std::string& text) { return ParseInteger(text, min, max); });
}

template <typename Target>
Setter Number(Target&& target, double min, double max) {
  return Store(std::forward<Target>(target),
               [=](const std::string& text) { return ParseNumber(text, min, max); });
}

// A target for a flag that may be repeated, each time with a list.
inline auto AppendTo(std::vector<std::string>& all) {
  return [&all](const std::vector<std::string>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
}

inline std::vector<Flag> Joined(std::initializer_list<std::vector<Flag>> groups) {
  std::vector<Flag> all;
  for (const std::vector<Flag>& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

// A flag that takes one of a few words, in any case. `synonyms` are other programs' words for them.
template <typename T>
Flag OneOf(std::string name, std::string help, T& target,
           const std::vector<std::pair<std::string, std::type_identity_t<T>>>& choices,
           const std::map<std::string, std::string>& synonyms = {}) {
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  return {std::move(name), words, std::move(help), [=, &target](const std::string& text) {
            std::string given = absl::AsciiStrToLower(text);
            if (synonyms.contains(given)) given = synonyms.at(given);
            for (const auto& [word, value] : choices) {
              if (word != given) continue;
              target = value;
              return absl::OkStatus();
            }
            return absl::InvalidArgumentError("one of " + words);
          }};
}

inline Flag OnOffFlag(const char* name, const char* help, bool& target) {
  return OneOf(name, help, target, {{"on", true}, {"off", false}});
}

}  // namespace weft
