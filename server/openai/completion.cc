// A stream's headers wait for its first chunk, so that a refusal has its own status code.
#include "server/openai/completion.h"

#include <ctime>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/openai/choices.h"
#include "server/openai/errors.h"
#include "server/service/exchange.h"

namespace weft::openai {
namespace {

std::string Event(const std::string& data) { return absl::StrCat("data: ", data, "\n\n"); }

Json UsageJson(const Usage& usage) {
  return Json::Object()
      .Add("prompt_tokens", usage.prompt_tokens)
      .Add("completion_tokens", usage.completion_tokens)
      .Add("total_tokens", usage.prompt_tokens + usage.completion_tokens)
      .Add("prompt_tokens_details", Json::Object().Add("cached_tokens", usage.cached_tokens));
}

class Completion final : public ReplyWriter, public std::enable_shared_from_this<Completion> {
 public:
  Completion(Service& service, Endpoint endpoint, const HttpRequest& request,
             std::shared_ptr<HttpCall> call)
      : endpoint_(endpoint),
        max_choices_(service.limits().max_queue),
        call_(std::move(call)),
        exchange_(std::make_shared<Exchange>(
            service,
            RequestHeader{"openai", is_chat() ? "/v1/chat/completions" : "/v1/completions",
                          request.id, request.traceparent, request.body.size()},
            *this)) {}

  void Start(const absl::StatusOr<std::string>& tenant, std::string body) {
    self_ = shared_from_this();
    call_->WhenGone([weak = std::weak_ptr(exchange_)] {
      if (const auto exchange = weak.lock()) {
        exchange->Cancel(absl::CancelledError("the client has gone"));
      }
    });
    exchange_->Start(tenant, [this, body = std::move(body)] { return Read(body); });
  }

  absl::Status Begin(const Generator& generator, std::span<const TokenIds> prompts) override {
    model_ = &generator.info();
    prompts_ = prompts;
    WEFT_ASSIGN_OR_RETURN(formatter_,
                          ChoiceFormatter::Make(endpoint_, options_, generator, prompts));
    return absl::OkStatus();
  }

  void Write(const Chunk& chunk) override {
    if (chunk.provenance) unsent_provenance_ = chunk.provenance;
    formatter_->AddPromptLogprobs(chunk.prompt_logprobs);
    return options_.stream ? WriteEvents(chunk) : WriteWhole(chunk);
  }

  void Abort(const absl::Status& /*reason*/) override { call_->Abort(); }

  void Finish(const absl::Status& status) override {
    // A drain waits for the Exchange, so it stays until the last byte has left.
    const HttpCall::Sent sent = [self = std::move(self_)] {};
    if (is_open_) {
      return call_->End(Event(status.ok() ? "[DONE]" : ErrorReply(status, endpoint_).body), sent);
    }
    call_->Reply(status.ok() ? std::move(whole_) : ErrorReply(status, endpoint_), sent);
  }

 private:
  bool is_chat() const { return endpoint_ == Endpoint::kChat; }

  absl::StatusOr<Order> Read(const std::string& body) {
    WEFT_ASSIGN_OR_RETURN(Request request, ParseRequest(endpoint_, body, max_choices_));
    options_ = std::move(request.reply);
    return Order{std::move(request.generate), options_.stream};
  }

  // The first one also says how to repeat the request.
  Json Envelope(const Json& choices) {
    const char* chat_object = options_.stream ? "chat.completion.chunk" : "chat.completion";
    Json reply = Json::Object();
    reply.Add("id", (is_chat() ? "chatcmpl-" : "cmpl-") + exchange_->id())
        .Add("object", is_chat() ? chat_object : "text_completion")
        .Add("created", created_)
        .Add("model", model_->name)
        .Add("system_fingerprint", model_->fingerprint)
        .Add("choices", choices);
    const std::optional<Provenance> provenance = std::exchange(unsent_provenance_, std::nullopt);
    if (!provenance) return reply;
    reply.Add("seed", provenance->seed);
    if (!is_chat()) return reply;
    reply.Add("template_time", provenance->template_time);
    if (options_.return_token_ids) reply.Add("prompt_token_ids", Json::ListOf(prompts_[0]));
    return reply;
  }

  std::string ChoiceEvent(int index, const Json& choice) {
    Json event = Envelope(Json::List().Add(choice));
    if (options_.include_usage) {
      event.Add("usage", options_.continuous_usage ? UsageJson(formatter_->usage(index)) : Json());
    }
    return Event(event.text());
  }

  void WriteEvents(const Chunk& chunk) {
    std::string events;
    if (!std::exchange(is_open_, true)) {
      // The second keeps nginx from holding events back.
      call_->Open({.content_type = "text/event-stream",
                   .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
      // All at once, since OpenAI's SDK needs the choices to open in order.
      for (int index = 0; is_chat() && index < options_.n; ++index) {
        events += ChoiceEvent(index, formatter_->Opening(index));
      }
    }
    for (const ChoiceDelta& delta : chunk.choices) {
      events += ChoiceEvent(delta.index, formatter_->Format(delta));
    }
    if (chunk.usage && options_.include_usage) {
      events += Event(Envelope(Json::List()).Add("usage", UsageJson(*chunk.usage)).text());
    }
    call_->Write(std::move(events), [exchange = exchange_] { exchange->Written(); });
  }

  void WriteWhole(const Chunk& chunk) {
    Json choices = Json::List();
    for (const ChoiceDelta& delta : chunk.choices) choices.Add(formatter_->Format(delta));
    whole_.body = Envelope(choices).Add("usage", UsageJson(*chunk.usage)).text();
    exchange_->Written();
  }

  const Endpoint endpoint_;
  const int max_choices_;
  const std::time_t created_ = std::time(nullptr);
  const std::shared_ptr<HttpCall> call_;
  const std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<Completion> self_;  // Until Finish.

  ReplyOptions options_;
  const ModelInfo* model_ = nullptr;
  std::span<const TokenIds> prompts_;
  std::optional<ChoiceFormatter> formatter_;
  std::optional<Provenance> unsent_provenance_;
  bool is_open_ = false;
  HttpReply whole_;
};

}  // namespace

void StartCompletion(Service& service, Endpoint endpoint, const absl::StatusOr<std::string>& tenant,
                     HttpRequest request, std::shared_ptr<HttpCall> call) {
  std::make_shared<Completion>(service, endpoint, request, std::move(call))
      ->Start(tenant, std::move(request.body));
}

}  // namespace weft::openai
