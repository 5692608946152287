#include "runtime/generator/fingerprint.h"

#include <elf.h>
#include <link.h>
#include <xxhash.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

// The program's ELF notes, which hold the linker's hash of all its code.
std::string BuildNotes() {
  std::string notes;
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t /*size*/, void* out) {
        for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
          if (segment.p_type != PT_NOTE) continue;
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
          const auto* bytes = reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
          static_cast<std::string*>(out)->append(bytes, segment.p_memsz);
        }
        return 1;  // The program comes first, and its libraries do not count.
      },
      &notes);
  return notes;
}

template <typename T>
std::string Exactly(const std::optional<T>& value) {
  return value ? absl::StrFormat("%a", static_cast<double>(*value)) : "unset";
}

}  // namespace

std::string Fingerprint(const DeviceModel& device_model, const GeneratorOptions& options,
                        const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                        const GenerationDefaults& defaults) {
  uint64_t hash = device_model.model->digest();
  const auto add = [&hash](std::string_view part) {
    hash = XXH3_64bits_withSeed(part.data(), part.size(), hash);
  };
  add(BuildNotes());
  add(device_model.backend->architecture());
  add(NameOf(device_model.backend->activation_dtype()));
  add(device_model.cache.format.int8 ? "int8" : NameOf(device_model.cache.format.dtype));
  // Not the limit in effect: a pool that is sized from free memory differs between replicas.
  add(std::to_string(options.max_context.value_or(device_model.model->config().context)));
  add(std::to_string(tokenizer.digest()));
  add(std::to_string(chat_template.digest()));
  add(absl::StrJoin(defaults.eos_token_ids, ","));
  add(absl::StrJoin(
      {Exactly(defaults.max_new_tokens), Exactly(defaults.do_sample), Exactly(defaults.temperature),
       Exactly(defaults.top_k), Exactly(defaults.top_p), Exactly(defaults.min_p),
       Exactly(defaults.repetition_penalty), Exactly(defaults.presence_penalty)},
      ","));
  for (const std::string& stop : defaults.stop_strings) add(stop);
  return absl::StrFormat("%016x", hash);
}

}  // namespace weft
