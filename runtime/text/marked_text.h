#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft {

// Only trusted text can spell a special token. In a chat, that is what the template itself wrote.
enum class Trust : char { kUntrusted, kTrusted };

// Text that knows, for each of its bytes, whether it is trusted. A `part` is a view into bytes().
class MarkedText {
 public:
  MarkedText() = default;
  MarkedText(std::string_view bytes, Trust trust) { Append(bytes, trust); }

  const std::string& bytes() const { return bytes_; }

  // kTrusted if every byte of `part` is.
  Trust TrustOf(std::string_view part) const;
  // The longest start of `part` whose bytes all have the same trust.
  std::string_view FirstRun(std::string_view part) const;
  MarkedText Part(std::string_view part) const;

  void Append(std::string_view bytes, Trust trust);
  void Append(const MarkedText& source, std::string_view part);
  void Append(const MarkedText& source) { Append(source, source.bytes()); }

 private:
  std::string_view MarksOf(std::string_view part) const;

  std::string bytes_;
  std::string marks_;  // A Trust for each byte.
};

}  // namespace weft
