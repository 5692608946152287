#pragma once

#include <memory>
#include <string>

#include "runtime/base/json_tree.h"
#include "runtime/chat/marker.h"
#include "runtime/chat/reply_syntax.h"
#include "runtime/text/tokenizer.h"

namespace weft {

// The markers within arguments of one style. Each may come as a special token or spelled out.
struct ArgumentMarkers {
  static ArgumentMarkers For(ArgumentStyle style, const Tokenizer* tokenizer);

  ArgumentStyle style = ArgumentStyle::kJson;
  Marker quote;  // Around a string in which nothing is escaped.
  // A tagged member is written as key_open KEY key_close VALUE value_close.
  Marker key_open;
  Marker key_close;
  Marker value_close;
  // Those spellings of `key_close` that tell whether the value is a string.
  Marker before_string;
  Marker before_other;
};

// Turns the arguments of one call into a JSON object while they are being written.
class ArgumentReader {
 public:
  // `markers` and the tool's `schema` must outlive the reader.
  static std::unique_ptr<ArgumentReader> For(const ArgumentMarkers& markers,
                                             const JsonNode& schema);

  virtual ~ArgumentReader() = default;

  // Takes what it can from the front of `text`, and appends to `json`. True once the object is
  // whole.
  virtual bool Read(SymbolView& text, std::string& json) = 0;
};

}  // namespace weft
