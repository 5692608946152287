#include "server/openai/models.h"

#include <ctime>

#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft::openai {
namespace {

const std::time_t kStarted = std::time(nullptr);

Json ModelCard(const ModelInfo& base, const std::string& name, const std::string& fingerprint) {
  return Json::Object()
      .Add("id", name)
      .Add("object", "model")
      .Add("created", kStarted)
      .Add("owned_by", "weft")
      .Add("parent", name == base.name ? Json() : Json(base.name))
      .Add("fingerprint", fingerprint)
      .Add("max_model_len", base.context_limit)
      .Add("vocab_size", base.vocabulary_size);
}

}  // namespace

absl::StatusOr<Json> ListModels(const Generator& generator, const std::string& name) {
  const ModelInfo& base = generator.info();
  WEFT_ASSIGN_OR_RETURN(const ModelInfo named, generator.Describe(name));
  Json card = ModelCard(base, named.name, named.fingerprint);
  if (!name.empty()) return card;
  Json cards = Json::List().Add(card);
  for (const AdapterInfo& adapter : generator.adapters().List()) {
    cards.Add(ModelCard(base, adapter.name, adapter.fingerprint));
  }
  return Json::Object().Add("object", "list").Add("data", cards);
}

absl::StatusOr<Json> LoadAdapter(const Generator& generator, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  const auto name = body["lora_name"].Required<std::string>();
  const auto path = body["lora_path"].Required<std::string>();
  const bool replace = body["load_inplace"].Or(false);
  WEFT_RETURN_IF_ERROR(body.status());
  WEFT_ASSIGN_OR_RETURN(const AdapterInfo adapter, generator.adapters().Load(name, path, replace));
  return ModelCard(generator.info(), adapter.name, adapter.fingerprint);
}

absl::StatusOr<Json> UnloadAdapter(const Generator& generator, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  const auto name = body["lora_name"].Required<std::string>();
  WEFT_RETURN_IF_ERROR(body.status());
  WEFT_RETURN_IF_ERROR(generator.adapters().Unload(name));
  return Json::Object().Add("id", name).Add("object", "model").Add("deleted", true);
}

}  // namespace weft::openai
