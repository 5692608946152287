#include "server/openai/completion.h"

#include <ctime>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/openai/choices.h"
#include "server/openai/errors.h"

namespace weft::openai {
namespace {

std::string Event(const std::string& data) { return absl::StrCat("data: ", data, "\n\n"); }

// Only the last chunk counts the reasoning tokens, so running totals leave them out.
Json UsageSoFar(const Usage& usage) {
  return Json::Object()
      .Add("prompt_tokens", usage.prompt_tokens)
      .Add("completion_tokens", usage.completion_tokens)
      .Add("total_tokens", usage.prompt_tokens + usage.completion_tokens)
      .Add("prompt_tokens_details", Json::Object().Add("cached_tokens", usage.cached_tokens));
}

Json UsageJson(const Usage& usage) {
  return UsageSoFar(usage).Add("completion_tokens_details",
                               Json::Object().Add("reasoning_tokens", usage.reasoning_tokens));
}

class Completion final : public Translator {
 public:
  Completion(Endpoint endpoint, std::string id, int max_choices)
      : endpoint_(endpoint), id_(std::move(id)), max_choices_(max_choices) {}

  absl::StatusOr<Order> Read(const std::string& body) override {
    WEFT_ASSIGN_OR_RETURN(Request request, ParseRequest(endpoint_, body, max_choices_));
    options_ = std::move(request.reply);
    return std::move(request.order);
  }

  absl::Status Begin(const Generator& generator, std::span<const TokenIds> prompts) override {
    prompts_ = prompts;
    WEFT_ASSIGN_OR_RETURN(formatter_,
                          ChoiceFormatter::Make(endpoint_, options_, generator, prompts));
    return absl::OkStatus();
  }

  std::string Whole(const Chunk& chunk) override {
    Note(chunk);
    Json choices = Json::List();
    for (const ChoiceDelta& delta : chunk.choices) choices.Add(formatter_->Format(delta));
    return Envelope(choices).Add("usage", UsageJson(*chunk.usage)).text();
  }

  std::string Events(const Chunk& chunk) override {
    Note(chunk);
    std::string events;
    // All at once, since OpenAI's SDK needs the choices to open in order.
    for (int index = 0; chunk.provenance && is_chat() && index < options_.n; ++index) {
      events += ChoiceEvent(index, formatter_->Opening(index));
    }
    for (const ChoiceDelta& delta : chunk.choices) {
      events += ChoiceEvent(delta.index, formatter_->Format(delta));
    }
    if (chunk.usage && options_.include_usage) {
      events += Event(Envelope(Json::List()).Add("usage", UsageJson(*chunk.usage)).text());
    }
    return events;
  }

  std::string LastEvents(const absl::Status& status) override {
    return Event(status.ok() ? "[DONE]" : Refusal(status).body);
  }

  HttpReply Refusal(const absl::Status& status) const override {
    return ErrorReply(status, endpoint_);
  }

 private:
  bool is_chat() const { return endpoint_ == Endpoint::kChat; }

  void Note(const Chunk& chunk) {
    if (chunk.provenance) provenance_ = *chunk.provenance;
    formatter_->AddPromptLogprobs(chunk.prompt_logprobs);
  }

  // The first one also says how to repeat the request.
  Json Envelope(const Json& choices) {
    const char* chat_object = options_.stream ? "chat.completion.chunk" : "chat.completion";
    Json reply = Json::Object();
    reply.Add("id", (is_chat() ? "chatcmpl-" : "cmpl-") + id_)
        .Add("object", is_chat() ? chat_object : "text_completion")
        .Add("created", created_)
        .Add("model", provenance_.model)
        .Add("system_fingerprint", provenance_.fingerprint)
        .Add("choices", choices);
    if (std::exchange(has_begun_, true)) return reply;
    reply.Add("seed", provenance_.seed);
    if (!is_chat()) return reply;
    reply.Add("template_time", provenance_.template_time);
    if (options_.prompt_logprobs) reply.Add("prompt_logprobs", formatter_->PromptLogprobsOf(0));
    if (options_.return_token_ids) reply.Add("prompt_token_ids", Json::ListOf(prompts_[0]));
    return reply;
  }

  std::string ChoiceEvent(int index, const Json& choice) {
    Json event = Envelope(Json::List().Add(choice));
    if (options_.include_usage) {
      event.Add("usage", options_.continuous_usage ? UsageSoFar(formatter_->usage(index)) : Json());
    }
    return Event(event.text());
  }

  const Endpoint endpoint_;
  const std::string id_;
  const int max_choices_;
  const std::time_t created_ = std::time(nullptr);

  ReplyOptions options_;
  std::span<const TokenIds> prompts_;
  std::optional<ChoiceFormatter> formatter_;
  Provenance provenance_;
  bool has_begun_ = false;
};

}  // namespace

void StartCompletion(Service& service, Endpoint endpoint, RoutedCall routed) {
  auto completion =
      std::make_unique<Completion>(endpoint, routed.request.id, service.options().max_queue);
  const char* route = endpoint == Endpoint::kChat ? "/v1/chat/completions" : "/v1/completions";
  StartGeneration(service, "openai", route, std::move(completion), std::move(routed));
}

}  // namespace weft::openai
