#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace weft {

// Where the fields of weft.v1, which the runtime's errors name, stood in one client's request.
class FieldPaths {
 public:
  // Such as "chat.tools[0]" and "tools[1].function". It also holds for all within that field.
  void Add(std::string native, std::string sent) { paths_[std::move(native)] = std::move(sent); }

  absl::Status Rename(const absl::Status& status) const;

 private:
  std::map<std::string, std::string, std::less<>> paths_;
};

}  // namespace weft
