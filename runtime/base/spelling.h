#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weft {

// The fewest bytes to insert, delete, replace or swap with a neighbour, to turn one into the other.
int EditDistance(std::string_view a, std::string_view b);

// The name that `word` is most likely a slip for: one edit away, or two if the name has at least
// eight letters.
std::optional<std::string> NearestName(std::string_view word, std::span<const std::string> names);

}  // namespace weft
