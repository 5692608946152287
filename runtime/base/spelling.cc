#include "runtime/base/spelling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

namespace weft {

int EditDistance(std::string_view a, std::string_view b) {
  // row[j] is the distance from the first i bytes of a to the first j of b.
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<int> above = row;
  std::vector<int> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(two_above, above);
    std::swap(above, row);
    row[0] = static_cast<int>(i);
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1])});
      const bool is_swap = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (is_swap) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::optional<std::string> NearestName(std::string_view word, std::span<const std::string> names) {
  std::optional<std::string> nearest;
  int least = 3;
  for (const std::string& name : names) {
    // This also keeps a very long word from costing time.
    if (std::abs(std::ssize(word) - std::ssize(name)) >= least) continue;
    const int distance = EditDistance(word, name);
    if (distance >= least || distance > (name.size() < 8 ? 1 : 2)) continue;
    nearest = name;
    least = distance;
  }
  return nearest;
}

}  // namespace weft
