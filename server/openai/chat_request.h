#pragma once

#include "runtime/base/json.h"
#include "runtime/chat/chat.h"
#include "server/service/field_paths.h"

namespace weft::openai {

// All in a body of Chat Completions that goes into the prompt: messages, tools and variables.
Chat ReadChat(const JsonField& body, FieldPaths& paths);

}  // namespace weft::openai
