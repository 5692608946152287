#pragma once

#include <string>

#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/generator/device_model.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Servers with the same fingerprint give the same bits for the same request and seed. It covers the
// build, the architecture, the weights and the settings that change an output; not batch sizes, the
// pool or the number of threads, which change none.
std::string Fingerprint(const DeviceModel& device_model, const Tokenizer& tokenizer,
                        const ChatTemplate& chat_template, const GenerationDefaults& defaults);

}  // namespace weft
