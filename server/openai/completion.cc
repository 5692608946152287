// Each prompt of a request is an Exchange. The first to fail cancels the others. A stream's headers
// wait for its first chunk, so that a refusal has its own status code.
#include "server/openai/completion.h"

#include <algorithm>
#include <ctime>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/batch.h"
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

class Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(Service& service, Endpoint endpoint, const HttpRequest& request,
             std::shared_ptr<HttpCall> call)
      : service_(service),
        endpoint_(endpoint),
        header_{"openai", endpoint == Endpoint::kChat ? "/v1/chat/completions" : "/v1/completions",
                request.id, request.traceparent, request.body.size()},
        call_(std::move(call)) {}

  // On an intake thread, since a body can be long.
  void Start(const std::string& body, const std::string& tenant) {
    absl::StatusOr<Request> request = ParseRequest(endpoint_, body, service_.limits().max_queue);
    if (!request.ok()) return Refuse(request.status());
    if (const absl::Status status = AddParts(*request); !status.ok()) return Refuse(status);
    Launch();
    for (size_t index = 0; index < parts_.size(); ++index) {
      GenerateRequest one = request->settings;
      one.input = std::move(request->prompts[index]);
      one.tenant = tenant;
      parts_[index].exchange->Start(std::move(one));
    }
  }

  // Through an Exchange, so that it is logged and counted as any other.
  void Refuse(const absl::Status& status) {
    parts_.clear();
    parts_.emplace_back(*this, header_, std::nullopt);
    Launch();
    parts_.front().exchange->Start(status);
  }

 private:
  struct Part final : ReplyWriter {
    Part(Completion& whole, const RequestHeader& header, std::optional<ChoiceFormatter> formatter)
        : whole(whole),
          formatter(std::move(formatter)),
          exchange(std::make_shared<Exchange>(
              whole.service_, header,
              whole.options_.stream ? ReplyMode::kStream : ReplyMode::kWhole, *this)) {}

    void Write(const Chunk& chunk) override { whole.Write(*this, chunk); }
    void Abort(const absl::Status& /*reason*/) override { whole.call_->Abort(); }
    void Finish(const absl::Status& status) override { whole.Finish(status); }

    Completion& whole;
    std::optional<ChoiceFormatter> formatter;
    const std::shared_ptr<Exchange> exchange;
    std::optional<uint64_t> seed;
    Usage usage;
    std::vector<Json> choices;  // Of a reply that is not a stream.
  };

  absl::Status AddParts(const Request& request) {
    WEFT_ASSIGN_OR_RETURN(const auto admission, service_.Admit());
    const Generator& generator = admission->generator();
    model_ = &generator.info();
    options_ = request.reply;
    RequestHeader header = header_;
    header.bytes /= request.prompts.size();
    const int choices = std::max(1, request.settings.n.value_or(1));
    const int entries = 1 + std::clamp(request.settings.top_logprobs, 0, kMaxTopLogprobs);
    size_t echoed_entries = 0;
    int first_index = 0;
    for (const Input& prompt : request.prompts) {
      std::optional<Echo> echo;
      if (options_.echo) {
        WEFT_ASSIGN_OR_RETURN(echo, Echo::Of(prompt, request.settings.logprobs, generator));
        echoed_entries += echo->scored_tokens * entries * choices;
      }
      if (echoed_entries > kMostWholeReplyEntries) {
        return absl::InvalidArgumentError(
            absl::StrCat("echo makes over ", kMostWholeReplyEntries,
                         " tokens and alternatives; lower n or logprobs, or send fewer prompts"));
      }
      parts_.emplace_back(*this, header,
                          ChoiceFormatter(endpoint_, request, first_index, std::move(echo)));
      first_index += choices;
    }
    return absl::OkStatus();
  }

  // From here on `parts_` is fixed.
  void Launch() {
    unfinished_ = parts_.size();
    self_ = shared_from_this();
    call_->WhenGone([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Cancel(absl::CancelledError("the client has gone"));
    });
  }

  void Cancel(const absl::Status& reason) {
    for (const Part& part : parts_) part.exchange->Cancel(reason);
  }

  Json Envelope(const Json& choices, std::optional<uint64_t> seed) const {
    const bool is_chat = endpoint_ == Endpoint::kChat;
    const char* chat_object = options_.stream ? "chat.completion.chunk" : "chat.completion";
    Json reply = Json::Object()
                     .Add("id", (is_chat ? "chatcmpl-" : "cmpl-") + header_.id)
                     .Add("object", is_chat ? chat_object : "text_completion")
                     .Add("created", created_)
                     .Add("model", model_->name)
                     .Add("system_fingerprint", model_->fingerprint)
                     .Add("choices", choices);
    if (seed) reply.Add("seed", *seed);
    return reply;
  }

  void Write(Part& part, const Chunk& chunk) {
    if (chunk.provenance) part.seed = chunk.provenance->seed;
    part.usage.prompt_tokens = part.exchange->prompt_tokens();
    for (const ChoiceDelta& delta : chunk.choices) {
      part.usage.completion_tokens += delta.token_ids.size();
    }
    if (chunk.usage) part.usage = *chunk.usage;
    std::vector<Json> choices = part.formatter->Format(chunk);
    if (!options_.stream) {
      part.choices = std::move(choices);
      return part.exchange->Written();
    }
    std::string events;
    for (const Json& choice : choices) {
      Json event = Envelope(Json::List().Add(choice), std::exchange(part.seed, std::nullopt));
      if (options_.include_usage) {
        event.Add("usage", options_.continuous_usage ? UsageJson(part.usage) : Json());
      }
      events += Event(event.text());
    }
    const std::lock_guard lock(mutex_);
    if (!std::exchange(is_open_, true)) {
      // The second keeps nginx from holding events back.
      call_->Open({.content_type = "text/event-stream",
                   .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
    }
    call_->Write(std::move(events), [exchange = part.exchange] { exchange->Written(); });
  }

  void Finish(const absl::Status& status) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Completion> self = self_;
    const bool is_first_failure = outcome_.ok() && !status.ok();
    outcome_.Update(status);
    const bool is_last = --unfinished_ == 0;
    if (is_last) self_.reset();
    lock.unlock();
    // A drain waits for the Exchanges, so they stay until the last byte has left.
    if (is_last) return Conclude([self] {});
    if (is_first_failure) Cancel(absl::CancelledError("another prompt has failed"));
  }

  void Conclude(HttpCall::Sent sent) {
    if (!outcome_.ok()) {
      HttpReply error = ErrorReply(outcome_, endpoint_);
      return is_open_ ? call_->End(Event(error.body), std::move(sent))
                      : call_->Reply(std::move(error), std::move(sent));
    }
    Usage usage;
    Json choices = Json::List();
    for (Part& part : parts_) {
      usage.prompt_tokens += part.usage.prompt_tokens;
      usage.cached_tokens += part.usage.cached_tokens;
      usage.completion_tokens += part.usage.completion_tokens;
      for (const Json& choice : std::exchange(part.choices, {})) choices.Add(choice);
    }
    const auto seed = parts_.size() == 1 ? parts_.front().seed : std::nullopt;
    const std::string last = Envelope(choices, seed).Add("usage", UsageJson(usage)).text();
    if (!options_.stream) return call_->Reply({.body = last}, std::move(sent));
    call_->End((options_.include_usage ? Event(last) : "") + Event("[DONE]"), std::move(sent));
  }

  Service& service_;
  const Endpoint endpoint_;
  const RequestHeader header_;
  const std::shared_ptr<HttpCall> call_;
  const std::time_t created_ = std::time(nullptr);
  const ModelInfo* model_ = nullptr;
  ReplyOptions options_;
  std::deque<Part> parts_;

  std::mutex mutex_;
  std::shared_ptr<Completion> self_;  // Until every part has finished.
  size_t unfinished_ = 0;
  bool is_open_ = false;
  absl::Status outcome_;
};

}  // namespace

void StartCompletion(Service& service, Endpoint endpoint, const absl::StatusOr<std::string>& tenant,
                     HttpRequest request, std::shared_ptr<HttpCall> call) {
  const auto completion = std::make_shared<Completion>(service, endpoint, request, std::move(call));
  if (!tenant.ok()) return completion->Refuse(tenant.status());
  const size_t bytes = request.body.size();
  const absl::Status status =
      service.intake().Post(bytes, [completion, body = std::move(request.body), tenant = *tenant] {
        completion->Start(body, tenant);
      });
  if (!status.ok()) completion->Refuse(status);
}

}  // namespace weft::openai
