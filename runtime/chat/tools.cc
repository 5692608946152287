#include "runtime/chat/tools.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"

namespace weft {

bool IsToolNameCharacter(char32_t character) {
  return (character < 0x80 && absl::ascii_isalnum(character)) ||
         std::u32string_view(U"_-.:/").find(character) != std::u32string_view::npos;
}

absl::Status ValidateTools(const Chat& chat) {
  if (chat.tools.size() > kMaxTools) {
    return InvalidField("chat.tools", absl::StrCat("has ", chat.tools.size(),
                                                   " entries; the limit is ", kMaxTools));
  }
  std::set<std::string_view> names;
  for (const Tool& tool : chat.tools) {
    const std::string field = absl::StrCat("chat.tools[", names.size(), "].name");
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
        !std::ranges::all_of(tool.name, IsToolNameCharacter)) {
      return InvalidField(field, absl::StrCat("is ", Quoted(tool.name), "; it must have from 1 to ",
                                              kMaxToolNameBytes, " letters, digits or _-.:/"));
    }
    if (!names.insert(tool.name).second) {
      return InvalidField(field, absl::StrCat("is ", Quoted(tool.name), ", as is an earlier one"));
    }
  }
  for (const std::string& name : chat.tool_choice.names) {
    if (names.contains(name)) continue;
    return InvalidField("chat.tool_choice",
                        absl::StrCat("names ", Quoted(name), ", which is not among the tools"));
  }
  if (chat.tool_choice.mode == ToolChoice::Mode::kRequired && names.empty()) {
    return InvalidField("chat.tool_choice", "requires a call, but there are no tools");
  }
  return absl::OkStatus();
}

std::string MakeCallId(std::string_view bytes, uint64_t seed) {
  constexpr std::string_view kDigits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  uint64_t hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
  std::string id;
  for (; id.size() < kCallIdLength; hash /= kDigits.size()) id += kDigits[hash % kDigits.size()];
  return id;
}

}  // namespace weft
