// The input is a template, which is compiled and rendered. It is also read as template variables.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/check.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/template.h"
#include "runtime/chat/template_variables.h"

namespace weft {
namespace {

constexpr std::string_view kVariables = R"({
  "messages": [{"role": "system", "content": " é "}, {"role": "user", "content": "a</think>😀"}],
  "tools": [{"function": {"name": "f", "parameters": {"properties": {}}}}],
  "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true,
  "s": " Héllo 😀\n", "n": 7, "nil": null, "xs": [3, 1, 2], "d": {"z": 1, "a": [true, 1.5]},
  "people": [{"name": "bo", "age": 30}, {"name": "cy"}]})";

void Fuzz(std::string_view input) {
  static const jinja::Dict variables =
      ReadTemplateVariables(JsonField::Parse(kVariables, "the variables").value());
  if (const auto json = JsonField::Parse(input, "the input"); json.ok())
    ReadTemplateVariables(*json);
  const absl::StatusOr<jinja::Template> compiled = jinja::Template::Compile(input);
  if (!compiled.ok()) return;
  const absl::StatusOr<MarkedText> text = compiled->Render(variables, 0);
  WEFT_CHECK(!FindInvalidUtf8(text.ok() ? text->bytes() : text.status().ToString()));
}

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
