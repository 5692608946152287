#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/chat/chat.h"
#include "runtime/chat/template_habits.h"
#include "runtime/text/marked_text.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// Turns a chat into a prompt, as apply_chat_template of transformers does. Immutable, so any number
// of threads may share one.
class ChatTemplate {
 public:
  // Takes the template from `file` if given, and otherwise from the checkpoint at `model`. Only a
  // bad `file` or an unreadable configuration is an error. A checkpoint whose template is missing
  // or broken can still complete plain text, so that is left to status() and Render() to report.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(
      const std::filesystem::path& model, const std::optional<std::filesystem::path>& file);

  struct Parts;
  explicit ChatTemplate(std::unique_ptr<const Parts> parts);
  ~ChatTemplate();

  // OK if chats can be rendered. Otherwise INVALID_ARGUMENT, with the cause and the remedy.
  const absl::Status& status() const;

  // Of the templates and the named tokens that were loaded.
  uint64_t digest() const;

  // The prompt's text, of which only what the template itself wrote is trusted. `template_time`, in
  // seconds since 1970, is the UTC time that the template sees. Steps, depth and output are
  // bounded. Every error is INVALID_ARGUMENT.
  absl::StatusOr<MarkedText> Render(const Chat& chat, int64_t template_time) const;

  // Those of the template that renders this chat. A checkpoint may have one just for tools.
  const TemplateHabits& HabitsFor(const Chat& chat) const;

  // The prompt's ids. Whatever came in a message or a variable is text, and never a special token.
  absl::StatusOr<std::vector<int32_t>> Encode(const Chat& chat, int64_t template_time,
                                              const Tokenizer& tokenizer) const;

 private:
  std::unique_ptr<const Parts> parts_;
};

}  // namespace weft
