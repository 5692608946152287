#include "server/service/field_paths.h"

#include <optional>
#include <string_view>

#include "runtime/base/field_error.h"

namespace weft {

absl::Status FieldPaths::Rename(const absl::Status& status) const {
  std::optional<FieldError> error = FieldError::Of(status);
  if (!error) return status;
  std::string& field = error->field;
  for (size_t end = field.size(); end > 0 && end != std::string::npos;
       end = field.find_last_of(".[", end - 1)) {
    const auto path = paths_.find(std::string_view(field).substr(0, end));
    if (path == paths_.end()) continue;
    field.replace(0, end, path->second);
    return error->ToStatus();
  }
  return status;
}

}  // namespace weft
