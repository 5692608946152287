#include "server/json/constraints.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/json/field_names.h"

namespace weft {
namespace {

using Kind = Constraint::Kind;

// `name` is the member of weft.v1's Constraint, and `source` is where the client put it.
void Constrain(Constraint constraint, const char* name, const JsonField& source, Order& order) {
  if (order.request.constraint.kind != Kind::kNone) {
    return source.Refuse("is set beside another constraint on the answer; set only one");
  }
  order.request.constraint = std::move(constraint);
  order.paths.Add("constraint", source.path());
  order.paths.Add(absl::StrCat("constraint.", name), source.path());
}

// A schema may also come as its text.
void ReadSchema(const JsonField& schema, Order& order) {
  if (!schema.is_set()) return schema.Refuse("is required");
  std::string text = schema.is_text() ? schema.Or(std::string()) : schema.ToText();
  Constrain({Kind::kJsonSchema, std::move(text)}, "json_schema", schema, order);
}

void ReadFormat(const JsonField& format, const JsonField& schema, Order& order) {
  const auto type = format["type"].Or<std::string>(schema.is_set() ? "json_schema" : "text");
  if (type == "json_schema") return ReadSchema(schema, order);
  if (type == "json_object") return Constrain({Kind::kJsonObject}, "json_object", format, order);
  if (type != "text") RefuseKind(format["type"], "text, json_object or json_schema");
}

void ReadOutputsObject(const JsonField& outputs, Order& order) {
  if (const JsonField schema = outputs["json"]; schema.is_set()) ReadSchema(schema, order);
  if (const JsonField any = outputs["json_object"]; any.Or(false)) {
    Constrain({Kind::kJsonObject}, "json_object", any, order);
  }
  for (const auto& [name, kind] : {std::pair{"regex", Kind::kRegex}, {"grammar", Kind::kGrammar}}) {
    const JsonField source = outputs[name];
    if (source.is_set()) Constrain({kind, source.Or(std::string())}, name, source, order);
  }
  if (const JsonField choices = outputs["choice"]; choices.is_set()) {
    Constrain({.kind = Kind::kChoices, .choices = choices.Or(std::vector<std::string>())},
              "choices", choices, order);
  }
  for (const std::string& name : outputs.unread_names()) {
    RefuseIf(!outputs[name].is_neutral(0), outputs[name]);
  }
}

}  // namespace

void ReadResponseFormat(const JsonField& format, Order& order) {
  ReadFormat(format, format["json_schema"]["schema"], order);
}

void ReadFlatFormat(const JsonField& format, Order& order) {
  ReadFormat(format, format["schema"], order);
}

void ReadStructuredOutputs(const JsonField& outputs, Order& order) {
  if (outputs.is_empty()) return;
  if (!outputs.is_text()) return ReadOutputsObject(outputs, order);
  // Triton's clients send the object as its text.
  const auto object = JsonField::Parse(outputs.Or(std::string()), "the text");
  if (object.ok()) ReadOutputsObject(*object, order);
  const absl::Status& status = object.ok() ? object->status() : object.status();
  if (!status.ok()) outputs.Refuse(absl::StrCat("is refused: ", status.message()));
}

}  // namespace weft
