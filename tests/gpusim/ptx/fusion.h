#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::gpusim {

// Describes each float product in a module that feeds a sum with neither of them naming a rounding.
// ptxas may fuse such a pair, or not, as its schedule suits, and so break the invariance rule.
std::vector<std::string> FindFusibleProducts(std::string_view ptx);

}  // namespace weft::gpusim
