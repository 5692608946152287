#pragma once

#include <string>

#include "runtime/chat/chat_template.h"
#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/generator/device_model.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Servers with the same fingerprint give the same bits for the same request and seed. It covers the
// build, the architecture, the weights, the tokenizer and the settings that change an output; not
// batch sizes or the number of threads, nor the pool's size, which can only end a reply sooner.
std::string Fingerprint(const DeviceModel& device_model, const GeneratorOptions& options,
                        const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                        const GenerationDefaults& defaults);

}  // namespace weft
