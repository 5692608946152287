#include "runtime/constraint/formats.h"

#include <functional>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"

namespace weft::constraint {
namespace {

// Eight groups, or fewer on the two sides of a "::".
std::string Ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto up_to = [&](int most) {
    return most == 0 ? "" : absl::StrCat("(", group, "(:", group, "){0,", most - 1, "})?");
  };
  std::string forms = absl::StrCat("(", group, ":){7}", group, "|::", up_to(7));
  for (int before = 1; before <= 7; ++before) {
    absl::StrAppend(&forms, "|(", group, ":){", before, "}:", up_to(7 - before));
  }
  return forms;
}

std::map<std::string, Regex, std::less<>> MakeFormats() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = absl::StrCat(
      R"((\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))",
      R"(|(\d\d)", fourth, "|", fourth, "00)-02-29)");
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d+)?([zZ]|[+-])" + clock + ")";
  const std::string hours = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string word = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string in_uri = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*)";
  const std::string uri_rest = in_uri + "(#" + in_uri + ")?";
  const std::string variable = R"(\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?)";
  const std::string expression = R"(\{[+#./;?&]?)" + variable + "(," + variable + R"()*\})";
  const std::pair<const char*, std::string> patterns[] = {
      {"date", date},
      {"date-time", date + "[tT]" + time},
      {"duration",
       R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + R"(|\d+W))"},
      {"email", word + R"((\.)" + word + ")*@" + host},
      {"hostname", host},
      {"ipv4", "(" + byte + R"(\.){3})" + byte},
      {"ipv6", Ipv6()},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
      {"time", time},
      {"uri", "[a-zA-Z][a-zA-Z0-9+.-]{0,31}:" + uri_rest},
      {"uri-reference", uri_rest},
      {"uri-template", R"(([\w.~!#$&()*+,;=:@/?\[\]-]|%[0-9a-fA-F]{2}|)" + expression + ")*"},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}};
  std::map<std::string, Regex, std::less<>> formats;
  for (const auto& [name, pattern] : patterns) {
    formats[name] = Regex::Parse(pattern, /*whole=*/true).value();
  }
  return formats;
}

}  // namespace

const Regex* FormatRegex(std::string_view name) {
  static const auto formats = MakeFormats();
  const auto found = formats.find(name);
  return found == formats.end() ? nullptr : &found->second;
}

}  // namespace weft::constraint
