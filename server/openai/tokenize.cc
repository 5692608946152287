#include "server/openai/tokenize.h"

#include "runtime/base/status.h"
#include "runtime/text/tokenizer.h"
#include "server/http/answers.h"
#include "server/openai/chat_request.h"
#include "server/openai/logprobs.h"

namespace weft::openai {
namespace {

// With nothing put around the prompt, such as a BOS token.
absl::StatusOr<TokenIds> BareTokensOf(const Generator& generator, const GenerateRequest& request) {
  WEFT_RETURN_IF_ERROR(generator.CheckModelName(request.model));
  return generator.tokenizer().Encode(std::get<std::string>(request.inputs[0]),
                                      /*add_special_tokens=*/false);
}

Json TextsOf(const TokenIds& ids, const Tokenizer& tokenizer) {
  Json texts = Json::List();
  for (const int32_t id : ids) texts.Add(TokenText(std::string(tokenizer.TokenBytes(id))));
  return texts;
}

}  // namespace

absl::StatusOr<Json> Tokenize(const Generator& generator, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Order order;
  GenerateRequest& request = order.request;
  body["model"].Read(request.model);
  body["template_time"].Read(request.template_time);
  const bool wants_texts = body["return_token_strs"].Or(false);
  bool is_bare = false;
  if (body["messages"].is_set()) {
    request.inputs.emplace_back(ReadChat(body, order.paths));
  } else {
    request.inputs.emplace_back(body["prompt"].Required<std::string>());
    is_bare = !body["add_special_tokens"].Or(true);
  }
  WEFT_RETURN_IF_ERROR(body.status());
  WEFT_ASSIGN_OR_RETURN(const TokenIds ids,
                        is_bare ? BareTokensOf(generator, request) : TokensOf(generator, order));
  return Json::Object()
      .Add("count", ids.size())
      .Add("max_model_len", generator.info().context_limit)
      .Add("tokens", Json::ListOf(ids))
      .Add("token_strs", wants_texts ? TextsOf(ids, generator.tokenizer()) : Json());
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
