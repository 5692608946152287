#include "runtime/constraint/schema_logic.h"

#include <algorithm>
#include <iterator>

namespace weft::constraint {
namespace {

constexpr int kDeepestNesting = 100;
constexpr size_t kMostCases = 1024;
// Enough to find the property that tells the branches of a oneOf apart.
constexpr int kDeepestProbe = 3;

const JsonNode kNothing{false};

void Require(Case& one, const std::string& name) {
  if (std::ranges::find(one.required, name) == one.required.end()) one.required.push_back(name);
}

// The cases that have any of `types` left, with only those.
std::vector<Case> OfTypes(std::vector<Case> cases, Types types) {
  std::erase_if(cases, [&](Case& one) { return (one.types &= types) == 0; });
  return cases;
}

}  // namespace

std::vector<Case> SchemaLogic::Cases(const Terms& terms) {
  CaseList cases(1);
  for (const Term term : terms) cases = Apply(term, std::move(cases));
  std::erase_if(cases, [this](Case& one) { return !MayFit(one); });
  return cases;
}

void SchemaLogic::Append(CaseList& all, CaseList more) {
  for (const Case& one : more) {
    document_.Spend(1 + one.schemas.size() + one.required.size() + one.properties.size());
  }
  std::ranges::move(more, std::back_inserter(all));
  if (all.size() > kMostCases) throw SchemaError("has a value with more than 1,024 alternatives");
}

SchemaLogic::CaseList SchemaLogic::Apply(Term term, CaseList cases) {
  const JsonNode& schema = *term.schema;
  if (const auto flag = FlagOf(&schema))
    return *flag == term.negated ? CaseList() : std::move(cases);
  if (TypeOf(schema) != kObject) document_.Cannot(schema, "is not a schema");
  if (cases.empty() || TypeOf(schema) != kObject) return cases;
  if (++nesting_ > kDeepestNesting) throw SchemaError("has a $ref that leads only to itself");
  document_.Spend(cases.size() * (1 + Members(&schema).size()));

  CaseList result;
  if (term.negated) {
    for (const JsonNode::Member& keyword : Members(&schema)) {
      if (document_.IsWellFormed(keyword)) Append(result, Deny(schema, keyword, cases));
    }
  } else {
    result = Affirm(schema, std::move(cases));
  }
  --nesting_;
  return result;
}

SchemaLogic::CaseList SchemaLogic::Affirm(const JsonNode& schema, CaseList cases) {
  for (Case& one : cases) one.schemas.push_back(&schema);
  for (const JsonNode::Member& keyword : Members(&schema)) {
    if (document_.IsWellFormed(keyword)) cases = ApplyKeyword(schema, keyword, std::move(cases));
  }
  // Last, since the other keywords may be what keeps its branches apart.
  const JsonNode* branches = Member(schema, "oneOf");
  return Items(branches).empty() ? std::move(cases) : ExactlyOne(*branches, cases);
}

SchemaLogic::CaseList SchemaLogic::ApplyKeyword(const JsonNode& schema,
                                                const JsonNode::Member& keyword, CaseList cases) {
  const auto& [name, value, was_read] = keyword;
  CaseList any;
  if (name == "type") return OfTypes(std::move(cases), document_.ReadTypes(value));
  if (name == "not") return Apply({&value, /*negated=*/true}, std::move(cases));
  if (name == "$ref") {
    if (const JsonNode* target = document_.Resolve(value)) return Apply({target}, std::move(cases));
  } else if (name == "allOf") {
    for (const JsonNode& part : Items(&value)) cases = Apply({&part}, std::move(cases));
  } else if (name == "anyOf") {
    for (const JsonNode& branch : Items(&value)) Append(any, Apply({&branch}, cases));
    return any;
  } else if (name == "if") {
    for (const bool holds : {true, false}) {
      CaseList some = Apply({&value, !holds}, cases);
      const JsonNode* next = Member(schema, holds ? "then" : "else");
      Append(any, next == nullptr ? std::move(some) : Apply({next}, std::move(some)));
    }
    return any;
  } else if (name == "required") {
    for (const JsonNode& item : Items(&value)) {
      if (TextOf(&item) == nullptr) continue;
      for (Case& one : cases) {
        document_.Spend(1 + one.required.size() / 64);
        Require(one, *TextOf(&item));
      }
    }
  } else if (name.starts_with("dependen")) {
    for (const JsonNode::Member& dependency : Members(&value)) cases = Depend(dependency, cases);
  }
  return cases;
}

// A branch that may overlap another must also break that other.
SchemaLogic::CaseList SchemaLogic::ExactlyOne(const JsonNode& branches, const CaseList& cases) {
  CaseList all;
  for (const JsonNode& branch : Items(&branches)) {
    CaseList own = Apply({&branch}, cases);
    for (const JsonNode& other : Items(&branches)) {
      if (&other == &branch || !document_.strict()) continue;
      CaseList both = Apply({&other}, own);
      if (std::ranges::none_of(both, [this](Case& one) { return MayFit(one); })) continue;
      own = Apply({&other, /*negated=*/true}, std::move(own));
      std::erase_if(own, [this](Case& one) { return !MayFit(one); });
    }
    Append(all, std::move(own));
  }
  return all;
}

SchemaLogic::CaseList SchemaLogic::Depend(const JsonNode::Member& dependency,
                                          const CaseList& cases) {
  CaseList without = cases;
  for (Case& one : without) one.properties.emplace_back(dependency.name, Term{&kNothing});
  CaseList with = OfTypes(cases, kObject);
  for (Case& one : with) {
    Require(one, dependency.name);
    for (const JsonNode& name : Items(&dependency.node)) {
      if (TextOf(&name) != nullptr) Require(one, *TextOf(&name));
    }
  }
  if (TypeOf(dependency.node) != kArray) with = Apply({&dependency.node}, std::move(with));
  Append(with, std::move(without));
  std::erase_if(with, [this](Case& one) { return !MayFit(one); });
  return with;
}

// The cases in which a keyword does not hold.
SchemaLogic::CaseList SchemaLogic::Deny(const JsonNode& schema, const JsonNode::Member& keyword,
                                        const CaseList& cases) {
  const auto& [name, value, was_read] = keyword;
  CaseList some = OfTypes(cases, SchemaDocument::TypesOfKeyword(name));
  CaseList any;
  if (name == "type") return OfTypes(std::move(some), ~document_.ReadTypes(value));
  if (name == "not") return Apply({&value}, std::move(some));
  if (name == "$ref") {
    const JsonNode* target = document_.Resolve(value);
    return target == nullptr ? some : Apply({target, /*negated=*/true}, std::move(some));
  }
  if (name == "anyOf") {
    for (const JsonNode& branch : Items(&value)) some = Apply({&branch, true}, std::move(some));
    return some;
  }
  if (name == "allOf") {
    for (const JsonNode& part : Items(&value)) Append(any, Apply({&part, true}, some));
  } else if (name == "required") {
    for (const JsonNode& item : Items(&value)) {
      if (TextOf(&item) == nullptr) continue;
      CaseList lacking = some;
      for (Case& one : lacking) one.properties.emplace_back(*TextOf(&item), Term{&kNothing});
      Append(any, std::move(lacking));
    }
  } else if (name == "properties") {
    for (const JsonNode::Member& property : Members(&value)) {
      CaseList wrong = some;
      for (Case& one : wrong) {
        Require(one, property.name);
        one.properties.emplace_back(property.name, Term{&property.node, /*negated=*/true});
      }
      Append(any, std::move(wrong));
    }
  } else if (FlagOf(&value) != true || name == "const" || name == "uniqueItems") {
    for (Case& one : some) one.denied.emplace_back(&schema, &keyword);
    return some;
  }
  return any;
}

bool SchemaLogic::MayFit(Case& one) {
  document_.Spend(1 + one.schemas.size());
  if (const auto values = ListedValues(one)) return !values->empty();
  const auto low = Limit(one, /*upper=*/false);
  const auto high = Limit(one, /*upper=*/true);
  if (low && high &&
      (low->exclusive || high->exclusive ? low->value >= high->value : low->value > high->value)) {
    one.types &= ~kNumber;
  }
  if (one.Least("minLength") > one.Most("maxLength")) one.types &= ~kString;
  if (one.Least("minItems") > one.Most("maxItems")) one.types &= ~kArray;
  if ((one.types & kObject) != 0 && probing_ < kDeepestProbe) {
    ++probing_;
    const auto is_impossible = [&](const std::string& name) {
      return Cases(OfProperty(one, name)).empty();
    };
    if (std::ranges::any_of(one.required, is_impossible)) one.types &= ~kObject;
    --probing_;
  }
  return one.types != 0;
}

}  // namespace weft::constraint
