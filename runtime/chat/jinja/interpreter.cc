#include "runtime/chat/jinja/interpreter.h"

#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/operators.h"
#include "runtime/chat/jinja/printing.h"

namespace weft::jinja {

// The template has one, and so does each turn of a loop and each call of a macro.
struct Scope {
  std::shared_ptr<Scope> parent;
  std::map<std::string_view, Value> variables;  // The names are the syntax tree's.
};

struct Macro {
  const Node* definition;
  std::weak_ptr<Scope> scope;  // Weak, because the scope holds the macro.
};

namespace {

using Kind = Node::Kind;
using ScopePtr = std::shared_ptr<Scope>;

constexpr int kMaxDepth = 2 * Node::kMaxHeight;

ScopePtr Inner(ScopePtr parent) { return std::make_shared<Scope>(Scope{std::move(parent)}); }

class Interpreter {
 public:
  enum class Flow { kNext, kBreak, kContinue };

  Interpreter(const Dict& globals, int64_t time, int& line)
      : globals_(globals), context_{.time = time}, line_(line) {}

  Flow Execute(const Node& node, const ScopePtr& scope, MarkedText& out) {
    const Nesting nesting(depth_, kMaxDepth);
    Visit(node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::kBody:
        for (const Node& child : children) {
          if (const Flow flow = Execute(child, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kScope:
        return Execute(children[0], Inner(scope), out);
      case Kind::kPrint:
        AppendText(Evaluate(children[0], scope), out, budget_);
        break;
      case Kind::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (Evaluate(children[i], scope).IsTrue()) return Execute(children[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        return Loop(node, scope, out);
      case Kind::kSet:
        Assign(children[0], Evaluate(children[1], scope), scope);
        break;
      case Kind::kMacro:
        scope->variables[node.name] = Value::Closure(std::make_shared<Macro>(Macro{&node, scope}));
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

 private:
  void Visit(const Node& node) {
    line_ = node.line;
    budget_.Step();
    budget_.Bytes(node.name.size());
  }

  Flow Loop(const Node& node, const ScopePtr& scope, MarkedText& out) {
    const Node& target = node.children[0];
    const Value candidates = Iterate(Evaluate(node.children[1], scope), budget_);
    const ScopePtr trial = Inner(scope);
    List chosen;
    for (const Value& item : candidates.items()) {
      Assign(target, item, trial);
      if (Evaluate(node.children[2], trial).IsTrue()) chosen.push_back(item);
    }
    if (chosen.empty()) return Execute(node.children[4], Inner(scope), out);

    const Value items = Value::Sequence(std::move(chosen));
    for (size_t i = 0; i < items.items().size(); ++i) {
      const ScopePtr turn = Inner(scope);
      turn->variables["loop"] = Value::Loop(items, i);
      Assign(target, items.items()[i], turn);
      if (Execute(node.children[3], turn, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  void Assign(const Node& target, const Value& value, const ScopePtr& scope) {
    Visit(target);
    if (target.kind == Kind::kName) {
      scope->variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      Evaluate(target.children[0], scope).attributes().Set(target.name, value);
    } else {
      const Value parts = Iterate(value, budget_);
      if (parts.items().size() != target.children.size()) {
        throw Error("expected " + std::to_string(target.children.size()) +
                    " values to unpack, not " + std::to_string(parts.items().size()));
      }
      for (size_t i = 0; i < target.children.size(); ++i) {
        Assign(target.children[i], parts.items()[i], scope);
      }
    }
  }

  Value Lookup(std::string_view name, const Scope* scope) const {
    for (; scope != nullptr; scope = scope->parent.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    if (const Value* global = globals_.Find(name)) return *global;
    return HasFunction(name) ? Value::Function(name) : Value::Undefined(name);
  }

  Value Evaluate(const Node& node, const ScopePtr& scope) {
    const Nesting nesting(depth_, kMaxDepth);
    Visit(node);
    switch (node.kind) {
      case Kind::kLiteral:
        return node.value;
      case Kind::kName:
        return Lookup(node.name, scope.get());
      case Kind::kCapture:
        return Capture(node.children[0], Inner(scope));
      case Kind::kList:
      case Kind::kTuple:
      case Kind::kDict:
        return Collect(node, scope);
      case Kind::kConditional:
        return Evaluate(node.children[Evaluate(node.children[1], scope).IsTrue() ? 0 : 2], scope);
      default:
        return Apply(node, Evaluate(node.children[0], scope), scope);
    }
  }

  // For every kind that starts with the value of its first child.
  Value Apply(const Node& node, const Value& first, const ScopePtr& scope) {
    const auto child = [&](size_t index) { return Evaluate(node.children[index], scope); };
    switch (node.kind) {
      case Kind::kAttribute:
        return GetAttribute(first, node.name);
      case Kind::kItem:
        return GetItem(first, child(1), budget_);
      case Kind::kSlice:
        return GetSlice(first, child(1), child(2), child(3), budget_);
      case Kind::kCall:
        return Call(first, GatherArguments(node, scope));
      case Kind::kFilter:
        return ApplyFilter(node.name, first, GatherArguments(node, scope), budget_);
      case Kind::kTest:
        return Value::Bool(ApplyTest(node.name, first, GatherArguments(node, scope), budget_));
      case Kind::kNot:
        return Value::Bool(!first.IsTrue());
      case Kind::kSign:
        if (!first.is_number()) first.Reject("a number");
        return Calculate("*", first, Value::Integer(node.name == "-" ? -1 : 1), budget_);
      case Kind::kAnd:
        return first.IsTrue() ? child(1) : first;
      case Kind::kOr:
        return first.IsTrue() ? first : child(1);
      case Kind::kArithmetic:
        return Calculate(node.name, first, child(1), budget_);
      case Kind::kComparison:
        return Value::Bool(CompareChain(node, first, scope));
      default:
        return first;  // A keyword or a spread stands for its value.
    }
  }

  bool CompareChain(const Node& node, Value left, const ScopePtr& scope) {
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = Evaluate(node.children[i], scope);
      if (!Compare(node.children[i].name, left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value Collect(const Node& node, const ScopePtr& scope) {
    budget_.Items(node.children.size() + 1);
    List items;
    for (const Node& child : node.children) items.push_back(Evaluate(child, scope));
    if (node.kind == Kind::kList) return Value::Sequence(std::move(items));
    if (node.kind == Kind::kTuple) return Value::Sequence(std::move(items), Value::Kind::kTuple);
    Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) {
      if (items[i].is_string()) budget_.Bytes(items[i].text().size());
      dict.Set(items[i], items[i + 1]);
    }
    return Value::Mapping(std::move(dict));
  }

  Value Capture(const Node& body, const ScopePtr& scope) {
    MarkedText text;
    Execute(body, scope, text);
    return Value::String(std::move(text));
  }

  Arguments GatherArguments(const Node& node, const ScopePtr& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      Value value = Evaluate(child, scope);
      if (value.is_string()) budget_.Bytes(value.text().size());
      if (child.kind == Kind::kKeyword) {
        AddNamed(Value::String(child.name, Trust::kTrusted), value, arguments);
      } else if (child.kind != Kind::kSpread) {
        arguments.positional.push_back(std::move(value));
      } else if (child.name == "**") {
        for (const auto& [name, item] : value.dict().entries()) AddNamed(name, item, arguments);
      } else {
        const Value items = Iterate(value, budget_);
        budget_.Items(items.items().size());
        for (const Value& item : items.items()) arguments.positional.push_back(item);
      }
    }
    return arguments;
  }

  void AddNamed(const Value& name, const Value& value, Arguments& arguments) {
    budget_.Items(1);
    budget_.Bytes(name.text().size());
    if (arguments.named.Find(name) != nullptr) {
      throw Error("the argument '" + name.text() + "' is given twice");
    }
    arguments.named.Set(name, value);
  }

  Value Call(const Value& callee, const Arguments& arguments) {
    if (callee.kind() == Value::Kind::kFunction) {
      return CallFunction(callee.text(), arguments, context_);
    }
    if (callee.kind() == Value::Kind::kMethod) {
      return CallMethod(callee.items()[0], callee.items()[1].text(), arguments, budget_);
    }
    const std::vector<Node>& parts = callee.macro().definition->children;
    const ScopePtr scope = Inner(callee.macro().scope.lock());
    if (!scope->parent) throw Error("a macro is called after the block that defined it has ended");
    size_t used = 0;
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      Visit(parts[i]);
      const Value* given = i < arguments.positional.size() ? &arguments.positional[i]
                                                           : arguments.named.Find(parts[i].name);
      if (given != nullptr) ++used;
      Value value = given != nullptr ? *given : Evaluate(parts[i], scope);
      scope->variables[parts[i].name] = std::move(value);
    }
    if (used != arguments.positional.size() + arguments.named.entries().size()) {
      throw Error("the macro '" + callee.macro().definition->name + "' takes no such arguments");
    }
    return Capture(parts.back(), scope);
  }

  const Dict& globals_;
  Context context_;
  Budget& budget_ = context_.budget;
  int& line_;
  int depth_ = 0;
};

}  // namespace

MarkedText Interpret(const Node& body, const Dict& variables, int64_t time, int& line) {
  MarkedText out;
  Interpreter(variables, time, line).Execute(body, Inner(nullptr), out);
  return out;
}

}  // namespace weft::jinja
