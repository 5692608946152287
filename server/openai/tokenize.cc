#include "server/openai/tokenize.h"

#include "runtime/base/status.h"
#include "server/http/answers.h"
#include "server/json/field_names.h"
#include "server/openai/chat_request.h"

namespace weft::openai {

absl::StatusOr<Json> Tokenize(const Generator& generator, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Order order;
  GenerateRequest& request = order.request;
  body["model"].Read(request.model);
  body["template_time"].Read(request.template_time);
  RefuseIf(body["return_token_strs"].Or(false), body["return_token_strs"]);
  if (body["messages"].is_set()) {
    request.inputs.emplace_back(ReadChat(body, order.paths));
  } else {
    request.inputs.emplace_back(body["prompt"].Required<std::string>());
    RefuseIf(!body["add_special_tokens"].Or(true), body["add_special_tokens"]);
  }
  WEFT_RETURN_IF_ERROR(body.status());
  WEFT_ASSIGN_OR_RETURN(const TokenIds ids, TokensOf(generator, order));
  return Json::Object()
      .Add("count", ids.size())
      .Add("max_model_len", generator.info().context_limit)
      .Add("tokens", Json::ListOf(ids))
      .Add("token_strs", Json());
}

absl::StatusOr<Json> Detokenize(const Generator& generator, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  const auto model = body["model"].Or(std::string());
  const auto ids = body["tokens"].Required<TokenIds>();
  WEFT_RETURN_IF_ERROR(body.status());
  WEFT_RETURN_IF_ERROR(generator.CheckModelName(model));
  const absl::StatusOr<std::string> prompt =
      generator.Detokenize(ids, /*skip_special_tokens=*/false);
  if (prompt.ok()) return Json::Object().Add("prompt", *prompt);
  FieldPaths paths;
  paths.Add("token_ids", "tokens");
  return paths.Rename(prompt.status());
}

}  // namespace weft::openai
