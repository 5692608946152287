#pragma once

#include <string>
#include <vector>

#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

// A statement or an expression. Each kind's comment lists its children, and then what `name` is.
struct Node {
  enum class Kind {
    kBody,      // statements
    kScope,     // body
    kPrint,     // expression
    kIf,        // condition, body, condition, body, ...
    kFor,       // target, sequence, condition, body, body for when there was nothing
    kSet,       // target, expression
    kMacro,     // a keyword for each parameter, with its default; body. The macro's name.
    kBreak,     //
    kContinue,  //

    kLiteral,      // none: it is `value`
    kName,         // none. The variable.
    kCapture,      // body, whose output is the value
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value, ...
    kAttribute,    // object. The attribute.
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kKeyword,      // value. The parameter.
    kSpread,       // a list or a dict of arguments. * or **.
    kCall,         // function, arguments
    kFilter,       // input, arguments. The filter.
    kTest,         // input, arguments. The test.
    kNot,          // operand
    kSign,         // operand. + or -.
    kAnd,          // left, right
    kOr,           // left, right
    kArithmetic,   // left, right. The symbol.
    kComparison,   // operand; a keyword for each further operand, named by its symbol
    kConditional,  // value, condition, other value
  };

  // Bounds the height of the tree, so that every walk over it may recurse.
  static constexpr int kMaxHeight = 256;

  Kind kind = Kind::kLiteral;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;
  std::vector<Node> children;
};

}  // namespace weft::jinja
