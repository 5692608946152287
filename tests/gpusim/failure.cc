#include "tests/gpusim/failure.h"

#include <cstdarg>
#include <cstdio>

namespace weft::gpusim {
namespace {

std::string FormatList(const char* format, va_list arguments) {
  char text[4096];
  std::vsnprintf(text, sizeof text, format, arguments);
  return text;
}

}  // namespace

std::string Format(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string text = FormatList(format, arguments);
  va_end(arguments);
  return text;
}

void Fail(FaultKind kind, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string message = FormatList(format, arguments);
  va_end(arguments);
  throw Failure{kind, std::move(message)};
}

}  // namespace weft::gpusim
