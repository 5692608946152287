#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/json_tree.h"
#include "runtime/chat/argument_reader.h"
#include "runtime/chat/chat.h"
#include "runtime/chat/marker.h"
#include "runtime/chat/template_habits.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// What the replies to one prompt may hold, in the symbols of the model's tokenizer. The parser and
// the grammar both follow it. The default is that of plain text.
struct ReplyPlan {
  struct Setting {
    const Tokenizer* tokenizer = nullptr;  // Without one, no marker is a special token.
    std::span<const int32_t> prompt;
    bool answer_is_constrained = false;
  };

  // A CallSyntax, ready to be matched.
  struct Calls {
    Marker open;
    Marker before_name;
    Marker after_name;
    ArgumentMarkers arguments;
    Marker after_arguments;
    Marker next;
    Marker close;
    bool is_bare = false;
  };

  struct Function {
    std::string name;
    JsonNode schema;
    bool strict = false;
    std::string field;  // What an error calls the schema.
  };

  // For a chat that its template has rendered.
  static absl::StatusOr<ReplyPlan> For(const Chat& chat, const TemplateHabits& habits,
                                       const Setting& setting);

  // Both have no spellings if the reply has no reasoning.
  Marker reasoning_open;
  Marker reasoning_close;
  int newlines_after_reasoning = 0;
  bool starts_in_reasoning = false;
  Marker answer_marks;
  bool has_channels = false;
  // Nothing within such an answer is a marker, since the constraint may ask for just that text.
  bool answer_is_constrained = false;

  std::vector<Calls> calls;         // None if the chat has no tools.
  std::vector<Function> functions;  // Those that the chat's choice names, sorted by name.
  ToolChoice::Mode mode = ToolChoice::Mode::kNone;
  bool has_one_call = false;  // At most.
};

}  // namespace weft
