#pragma once

#include <chrono>
#include <optional>

#include "runtime/generator/request.h"
#include "server/service/field_paths.h"

namespace weft {

// What a client asks for.
struct Order {
  GenerateRequest request;
  bool stream = false;  // Otherwise there is one Write, and none if the request fails.
  // From the request's arrival. For a protocol that has no deadline of its own.
  std::optional<std::chrono::microseconds> timeout;
  FieldPaths paths;
};

}  // namespace weft
