#include "server/cli/hints.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/base/field_error.h"
#include "runtime/base/spelling.h"

namespace weft {
namespace {

// The manual's tables of other servers' flags. A row is "| `--theirs`, `-t` | Advice. |".
constexpr std::pair<const char*, const char*> kMovingPage[] = {
#include "embedded/moving.inc"
};

const Flag* FindFlag(const Command& command, const std::string& name) {
  const auto found = std::ranges::find_if(
      command.flags, [&](const Flag& flag) { return flag.name == name || flag.alias == name; });
  return found == command.flags.end() ? nullptr : &*found;
}

// The first word of each piece of code in a cell, if that is a flag.
std::vector<std::string> FlagsIn(absl::string_view cell) {
  std::vector<std::string> flags;
  for (const absl::string_view piece : absl::StrSplit(cell, '`')) {
    if (absl::StartsWith(piece, "-")) flags.emplace_back(piece.substr(0, piece.find(' ')));
  }
  return flags;
}

std::optional<std::string> AdviceOnForeignFlag(const Command& command, std::string name) {
  std::ranges::replace(name, '_', '-');  // Both servers take either.
  for (const absl::string_view row : absl::StrSplit(kMovingPage[0].second, '\n')) {
    const std::vector<absl::string_view> cells = absl::StrSplit(row, '|');
    if (cells.size() != 4 || std::ranges::count(FlagsIn(cells[1]), name) == 0) continue;
    const std::vector<std::string> ours = FlagsIn(cells[2]);
    const auto is_known = [&](const std::string& flag) { return FindFlag(command, flag); };
    if (!ours.empty() && std::ranges::none_of(ours, is_known)) continue;
    return absl::StrReplaceAll(absl::StripAsciiWhitespace(cells[2]), {{"`", ""}});
  }
  return std::nullopt;
}

std::string AdviceOnFlag(std::span<const Command> commands, const Command& command,
                         const std::string& name) {
  if (absl::StrContains(name, ' ')) return "Put -- before a text that starts with a dash.";
  if (std::optional<std::string> advice = AdviceOnForeignFlag(command, name)) return *advice;
  std::vector<std::string> owners;
  for (const Command& other : commands) {
    if (FindFlag(other, name)) owners.push_back("weft " + other.name);
  }
  if (!owners.empty()) return absl::StrCat("It belongs to ", absl::StrJoin(owners, ", "), ".");
  std::vector<std::string> known = {"--help"};
  for (const Flag& flag : command.flags) known.push_back(flag.name);
  std::optional<std::string> nearest = NearestName(absl::AsciiStrToLower(name), known);
  // Or it is the start of just one.
  std::erase_if(known, [&](const std::string& flag) { return !flag.starts_with(name); });
  if (!nearest && known.size() == 1) nearest = known.front();
  return nearest ? absl::StrCat("Did you mean ", *nearest, "?")
                 : absl::StrCat("See weft ", command.name, " --help.");
}

std::string DescribeUnknownCommand(std::span<const Command> commands, const std::string& word) {
  std::vector<std::string> known;
  for (const Command& command : commands) known.push_back(command.name);
  const std::optional<std::string> nearest = NearestName(absl::AsciiStrToLower(word), known);
  return absl::StrCat("there is no command ", Printable(word), ". ",
                      nearest ? absl::StrCat("Did you mean ", *nearest, "?")
                              : absl::StrCat("The commands are ", absl::StrJoin(known, ", "), "."));
}

// Not "-", "-5" or "- a list".
bool LooksLikeFlag(const std::string& word) {
  const size_t start = word.find_first_not_of('-');
  return (start == 1 || start == 2) && absl::ascii_isalpha(word[start]);
}

bool AsksForHelp(const std::string& word) { return word == "-h" || word == "--help"; }

}  // namespace

std::optional<std::string> FindUnknownArgument(std::span<const Command> commands,
                                               std::span<const std::string> arguments) {
  if (arguments.empty() || AsksForHelp(arguments[0]) || arguments[0] == "--version" ||
      arguments[0] == "-V") {
    return std::nullopt;
  }
  const auto command = std::ranges::find(commands, arguments[0], &Command::name);
  if (command == commands.end()) {
    if (!LooksLikeFlag(arguments[0])) return DescribeUnknownCommand(commands, arguments[0]);
    return "a command must come before the flags, as in weft serve MODEL --port 8000";
  }
  for (size_t i = 1; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string& word = arguments[i];
    if (!LooksLikeFlag(word) || AsksForHelp(word)) continue;
    const std::string name = word.substr(0, word.find('='));
    const Flag* flag = FindFlag(*command, name);
    if (flag == nullptr) {
      return absl::StrCat("there is no flag ", Printable(name), ". ",
                          AdviceOnFlag(commands, *command, name));
    }
    if (!flag->value_name.empty() && name == word) ++i;
  }
  return std::nullopt;
}

}  // namespace weft
