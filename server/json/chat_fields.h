// The parts of a chat that the HTTP protocols spell alike.
#pragma once

#include <string>

#include "runtime/base/json.h"
#include "runtime/chat/chat.h"
#include "server/service/field_paths.h"

namespace weft {

// For a field that holds, names or asks for an image, a sound or a file.
void RefuseMedia(const JsonField& field);

// The text of a part of a message. A part of any other type, such as an image, is refused.
std::string ReadTextPart(const JsonField& part);

// A string, or a list of text parts, which are joined as vLLM joins them.
std::string ReadContent(const JsonField& content);

// Puts a newline between the two if both have text.
void AppendPart(const std::string& part, std::string& text);

void AppendReasoning(const std::string& part, ChatMessage& turn);

// Adds a message, which errors will call by the path of `source`.
ChatMessage& AddTurn(std::string role, const JsonField& source, Chat& chat, FieldPaths& paths);

// OpenAI's "developer" becomes "system", since few templates know it.
std::string ReadRole(const JsonField& role);

// Adds the tool that `function` describes, and whose schema is its member `schema_name`.
void AddTool(const JsonField& function, const char* schema_name, Chat& chat, FieldPaths& paths);

// Adds a call to the last message.
void AddPastCall(ToolCall call, const JsonField& arguments, Chat& chat, FieldPaths& paths);

}  // namespace weft
