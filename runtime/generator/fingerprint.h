#pragma once

#include <filesystem>
#include <string>

#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/generator/device_model.h"
#include "runtime/text/chat_template.h"

namespace weft {

// Servers with the same fingerprint give the same bits for the same request and seed. It covers the
// build, the architecture, the weights, the tokenizer and the settings that change an output, the
// context limit among them; not batch sizes or the number of threads, which change none.
std::string Fingerprint(const DeviceModel& device_model, const std::filesystem::path& folder,
                        const ChatTemplate& chat_template, const GenerationDefaults& defaults);

}  // namespace weft
