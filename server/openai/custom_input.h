#pragma once

#include <string>
#include <string_view>

namespace weft::openai {

// The model sees a custom tool as a function with one string, which has this name.
inline constexpr char kCustomArgument[] = "input";

// Takes that string out of a call's JSON arguments while they are being written.
class CustomInputReader {
 public:
  // Gives what `piece` adds to the string. An escape waits for its end.
  std::string Read(std::string_view piece);

 private:
  enum class Place { kOutside, kOtherString, kInput, kEnd };

  void ReadStructure(char byte);
  void ReadString(char byte, std::string& text);
  void EndEscape(std::string& text);
  void EndSurrogate(std::string& text);

  Place place_ = Place::kOutside;
  int depth_ = 0;
  bool follows_colon_ = false;
  std::string last_string_;  // The key, where a value begins.
  std::string escape_;       // The one under way, from its backslash.
  char32_t high_surrogate_ = 0;
};

}  // namespace weft::openai
