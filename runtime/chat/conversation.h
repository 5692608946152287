#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "runtime/chat/chat.h"
#include "runtime/chat/jinja/value.h"
#include "runtime/chat/template_habits.h"

namespace weft {

// Put after a final message that is to be continued, to find its end in the rendered text. Whether
// the space survives shows whether the template trims messages.
inline constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// Adds a chat's messages and tools to a template's variables, in the form that the template needs.
// Nothing that came with the chat is trusted.
absl::Status AddConversation(const Chat& chat, const TemplateHabits& habits,
                             jinja::Dict& variables);

}  // namespace weft
