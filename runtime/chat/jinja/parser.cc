#include "runtime/chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/lexer.h"

namespace weft::jinja {
namespace {

using Kind = Node::Kind;
using TokenKind = Token::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxNesting = 96;

void Add(Node& parent, Node child) {
  if (child.height == Node::kMaxHeight) throw Error("an expression is too long");
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

// Recursive descent, with Jinja's order of precedence.
class Parser {
 public:
  Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  // Statements up to a tag that opens with one of `ends`, whose word is left as the next token.
  Node Body(Words ends) {
    const Nesting nesting(depth_, kMaxNesting);
    Node body = Make(Kind::kBody);
    while (Peek().kind != TokenKind::kEnd) {
      const Token& token = Next();
      if (token.kind == TokenKind::kText) {
        Add(body, Wrap(Kind::kPrint, Literal(Value::String(token.text, Trust::kTrusted))));
        continue;
      }
      if (token.kind == TokenKind::kTagBegin && At(ends)) return body;
      Add(body, token.kind == TokenKind::kTagBegin ? Statement() : Wrap(Kind::kPrint, Tuple(true)));
      Close();
    }
    if (ends.size() > 0) Unexpected("'" + std::string(ends.end()[-1]) + "'");
    return body;
  }

 private:
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  const Token& Next() {
    const Token& token = Peek();
    ++position_;
    line_ = token.line;
    return token;
  }

  bool At(Words words, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) &&
           std::ranges::find(words, token.text) != words.end();
  }

  bool Accept(std::string_view word) {
    if (!At({word})) return false;
    Next();
    return true;
  }

  [[noreturn]] void Unexpected(const std::string& wanted) {
    const Token& token = Next();
    const bool is_described = token.kind == TokenKind::kEnd || token.value.is_string();
    throw Error("expected " + wanted + ", not " +
                (is_described ? token.text : "'" + token.text + "'"));
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) Unexpected("'" + std::string(word) + "'");
  }

  const std::string& ExpectName() {
    if (Peek().kind != TokenKind::kName) Unexpected("a name");
    return Next().text;
  }

  void Close() {
    if (Peek().kind != TokenKind::kClose) Unexpected("the end of the tag");
    Next();
  }

  Node Make(Kind kind, std::string_view name = "") const {
    return {.kind = kind, .line = line_, .name = std::string(name)};
  }

  Node Literal(Value value) const { return {.line = line_, .value = std::move(value)}; }

  Node Wrap(Kind kind, Node child, std::string_view name = "") const {
    Node node = Make(kind, name);
    Add(node, std::move(child));
    return node;
  }

  // Ends the open tag, and takes a body and the word that ends it.
  Node Block(std::string_view end) {
    Close();
    Node body = Body({end});
    Next();
    return body;
  }

  // A block that `break` and `continue` cannot leave.
  Node SealedBlock(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node body = Block(end);
    in_loop_ = in_loop;
    return body;
  }

  // Filters that are joined by bars, and then the block whose output goes through them.
  Node FilteredBlock(std::string_view end) {
    std::vector<Node> filters;
    do {
      filters.push_back(Make(Kind::kFilter, ExpectName()));
      if (Accept("(")) AddArguments(filters.back());
    } while (Accept("|"));
    Node node = Wrap(Kind::kCapture, SealedBlock(end));
    for (Node& filter : filters) {
      Add(filter, std::move(node));
      std::rotate(filter.children.begin(), filter.children.end() - 1, filter.children.end());
      node = std::move(filter);
    }
    return node;
  }

  // Statements. Each leaves the end of its last tag as the next token.

  Node Statement() {
    const std::string& word = ExpectName();
    if (word == "if") return If();
    if (word == "for") return For();
    if (word == "set") return Set();
    if (word == "macro") return Macro();
    if (word == "filter") return Wrap(Kind::kPrint, FilteredBlock("endfilter"));
    if (word == "generation") return Wrap(Kind::kScope, SealedBlock("endgeneration"));
    if (word != "break" && word != "continue") {
      throw Error("the tag '" + word + "' is out of place or not supported");
    }
    if (!in_loop_) throw Error("'" + word + "' is outside a loop");
    return Make(word == "break" ? Kind::kBreak : Kind::kContinue);
  }

  Node If() {
    Node node = Make(Kind::kIf);
    do {
      Add(node, Tuple(false));
      Close();
      Add(node, Body({"elif", "else", "endif"}));
    } while (Accept("elif"));
    if (Next().text == "else") {
      Add(node, Literal(Value::Bool(true)));
      Add(node, Block("endif"));
    }
    return node;
  }

  Node For() {
    Node node = Wrap(Kind::kFor, Target());
    Expect("in");
    Add(node, Tuple(false));
    Add(node, Accept("if") ? Expression() : Literal(Value::Bool(true)));
    Close();
    const bool in_loop = std::exchange(in_loop_, true);
    Add(node, Body({"else", "endfor"}));
    in_loop_ = in_loop;
    Add(node, Next().text == "else" ? Block("endfor") : Make(Kind::kBody));
    return node;
  }

  Node Set() {
    Node target = Target();
    if (target.kind == Kind::kName && Accept(".")) {
      target = Wrap(Kind::kAttribute, std::move(target), ExpectName());
    }
    Node node = Wrap(Kind::kSet, std::move(target));
    if (Accept("=")) {
      Add(node, Tuple(true));
    } else {
      Add(node,
          Accept("|") ? FilteredBlock("endset") : Wrap(Kind::kCapture, SealedBlock("endset")));
    }
    return node;
  }

  Node Macro() {
    Node node = Make(Kind::kMacro, ExpectName());
    Expect("(");
    CommaList(")", [&] {
      const std::string& name = ExpectName();
      Add(node,
          Wrap(Kind::kKeyword, Accept("=") ? Expression() : Literal(Value::Undefined(name)), name));
    });
    Add(node, SealedBlock("endmacro"));
    return node;
  }

  Node Target() {
    const Nesting nesting(depth_, kMaxNesting);
    const auto one = [&] {
      if (!Accept("(")) return Make(Kind::kName, ExpectName());
      Node inner = Target();
      Expect(")");
      return inner;
    };
    Node first = one();
    if (!At({","})) return first;
    Node tuple = Wrap(Kind::kTuple, std::move(first));
    while (Accept(",")) Add(tuple, one());
    return tuple;
  }

  // Expressions, from the loosest to the tightest.

  template <typename ParseItem>
  void CommaList(std::string_view close, const ParseItem& parse_item) {
    while (!Accept(close)) {
      parse_item();
      if (!At({close})) Expect(",");
    }
  }

  Node Tuple(bool with_conditional) {
    const auto item = [&] { return with_conditional ? Expression() : Or(); };
    Node first = item();
    if (!At({","})) return first;
    Node tuple = Wrap(Kind::kTuple, std::move(first));
    while (Accept(",") && !At({")"}) && Peek().kind != TokenKind::kClose) Add(tuple, item());
    return tuple;
  }

  Node Expression() {
    const Nesting nesting(depth_, kMaxNesting);
    Node node = Or();
    while (Accept("if")) {
      node = Wrap(Kind::kConditional, std::move(node));
      Add(node, Or());
      Add(node, Accept("else") ? Expression() : Literal({}));
    }
    return node;
  }

  Node LeftToRight(Kind kind, Words symbols, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (At(symbols)) {
      node = Wrap(kind, std::move(node), Next().text);
      Add(node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return LeftToRight(Kind::kOr, {"or"}, &Parser::And); }
  Node And() { return LeftToRight(Kind::kAnd, {"and"}, &Parser::Not); }

  Node Not() {
    if (!Accept("not")) return Comparison();
    const Nesting nesting(depth_, kMaxNesting);
    return Wrap(Kind::kNot, Not());
  }

  Node Comparison() {
    const auto at_symbol = [&] {
      return At({"==", "!=", "<", "<=", ">", ">=", "in"}) || (At({"not"}) && At({"in"}, 1));
    };
    Node first = Sum();
    if (!at_symbol()) return first;
    Node node = Wrap(Kind::kComparison, std::move(first));
    while (at_symbol()) {
      std::string symbol = Accept("not") ? "not " : "";
      symbol += Next().text;
      Add(node, Wrap(Kind::kKeyword, Sum(), symbol));
    }
    return node;
  }

  Node Sum() { return LeftToRight(Kind::kArithmetic, {"+", "-"}, &Parser::Concatenation); }
  Node Concatenation() { return LeftToRight(Kind::kArithmetic, {"~"}, &Parser::Product); }
  Node Product() { return LeftToRight(Kind::kArithmetic, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return LeftToRight(Kind::kArithmetic, {"**"}, &Parser::Filtered); }

  Node Filtered() {
    Node node = Signed();
    while (At({"|", "is"})) {
      if (Next().text == "is") {
        node = Test(std::move(node));
      } else {
        node = Wrap(Kind::kFilter, std::move(node), ExpectName());
        if (Accept("(")) AddArguments(node);
      }
    }
    return node;
  }

  Node Test(Node input) {
    const bool negated = Accept("not");
    Node node = Wrap(Kind::kTest, std::move(input), ExpectName());
    const bool at_operand = Peek().kind == TokenKind::kName || Peek().kind == TokenKind::kLiteral;
    if (Accept("(")) {
      AddArguments(node);
    } else if ((at_operand && !At({"else", "or", "and"})) || At({"[", "{"})) {
      Add(node, Postfixed());
    }
    if (negated) return Wrap(Kind::kNot, std::move(node));
    return node;
  }

  Node Signed() {
    if (!At({"-", "+"})) return Postfixed();
    const Nesting nesting(depth_, kMaxNesting);
    const std::string& sign = Next().text;
    return Wrap(Kind::kSign, Signed(), sign);
  }

  Node Postfixed() {
    Node node = Primary();
    while (At({"(", "[", "."})) {
      const std::string& symbol = Next().text;
      if (symbol == "(") {
        node = Wrap(Kind::kCall, std::move(node));
        AddArguments(node);
      } else if (symbol == "[") {
        node = Subscript(std::move(node));
      } else if (Peek().value.is_integer()) {
        node = Wrap(Kind::kItem, std::move(node));
        Add(node, Literal(Next().value));
      } else {
        node = Wrap(Kind::kAttribute, std::move(node), ExpectName());
      }
    }
    return node;
  }

  void AddArguments(Node& node) {
    CommaList(")", [&] {
      if (At({"*", "**"})) {
        const std::string& symbol = Next().text;
        return Add(node, Wrap(Kind::kSpread, Expression(), symbol));
      }
      if (!At({"="}, 1)) return Add(node, Expression());
      const std::string& name = ExpectName();
      Next();
      Add(node, Wrap(Kind::kKeyword, Expression(), name));
    });
  }

  Node Subscript(Node object) {
    const auto bound = [&] { return At({":", "]"}) ? Literal(Value::None()) : Expression(); };
    Node node = Wrap(Kind::kItem, std::move(object));
    Add(node, bound());
    if (Accept(":")) {
      node.kind = Kind::kSlice;
      Add(node, bound());
      Add(node, Accept(":") ? bound() : Literal(Value::None()));
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    if (Peek().value.is_string()) {
      std::string text;
      while (Peek().value.is_string()) text += Next().value.text();
      return Literal(Value::String(text, Trust::kTrusted));
    }
    if (Peek().kind == TokenKind::kLiteral) return Literal(Next().value);
    if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
    if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
    if (Accept("none") || Accept("None")) return Literal(Value::None());
    if (Peek().kind == TokenKind::kName) return Make(Kind::kName, Next().text);
    Node node = Make(Kind::kTuple);
    if (Accept("(")) {
      if (!At({")"})) node = Tuple(true);
      Expect(")");
    } else if (Accept("[")) {
      node.kind = Kind::kList;
      CommaList("]", [&] { Add(node, Expression()); });
    } else if (Accept("{")) {
      node.kind = Kind::kDict;
      CommaList("}", [&] {
        Add(node, Expression());
        Expect(":");
        Add(node, Expression());
      });
    } else {
      Unexpected("an expression");
    }
    return node;
  }

  const std::vector<Token> tokens_;
  int& line_;
  size_t position_ = 0;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source, int& line) {
  return Parser(Tokenize(source, line), line).Body({});
}

}  // namespace weft::jinja
