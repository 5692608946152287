#include "runtime/text/marked_text.h"

namespace weft {

Trust MarkedText::TrustOf(std::string_view part) const {
  const size_t untrusted = MarksOf(part).find(static_cast<char>(Trust::kUntrusted));
  return untrusted == std::string_view::npos ? Trust::kTrusted : Trust::kUntrusted;
}

std::string_view MarkedText::FirstRun(std::string_view part) const {
  const std::string_view marks = MarksOf(part);
  return marks.empty() ? part : part.substr(0, marks.find_first_not_of(marks[0]));
}

MarkedText MarkedText::Part(std::string_view part) const {
  MarkedText result;
  result.Append(*this, part);
  return result;
}

void MarkedText::Append(std::string_view bytes, Trust trust) {
  bytes_ += bytes;
  marks_.append(bytes.size(), static_cast<char>(trust));
}

void MarkedText::Append(const MarkedText& source, std::string_view part) {
  marks_ += source.MarksOf(part);
  bytes_ += part;
}

std::string_view MarkedText::MarksOf(std::string_view part) const {
  return std::string_view(marks_).substr(part.data() - bytes_.data(), part.size());
}

}  // namespace weft
