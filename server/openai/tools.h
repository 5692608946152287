// What Chat Completions and Responses have in common about tools.
#pragma once

#include <string>

#include "runtime/base/json.h"
#include "runtime/chat/chat.h"

namespace weft::openai {

// Reads `tool_choice` and `parallel_tool_calls`.
void ReadToolChoice(const JsonField& body, Chat& chat);

// The name by which the model knows the function that `entry` names. Only Responses has namespaces.
std::string ReadFunctionName(const JsonField& entry);
std::string QualifiedName(const std::string& space, const std::string& name);

}  // namespace weft::openai
