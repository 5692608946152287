#include "server/http/answers.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/service/exchange.h"

namespace weft {
namespace {

// A stream's headers wait for its first chunk, so that a refusal has its own status code.
class GenerationCall final : public ReplyWriter,
                             public std::enable_shared_from_this<GenerationCall> {
 public:
  GenerationCall(Service& service, RequestHeader header, std::unique_ptr<Translator> translator,
                 std::shared_ptr<HttpCall> call)
      : translator_(std::move(translator)),
        call_(std::move(call)),
        exchange_(std::make_shared<Exchange>(service, std::move(header), *this)) {}

  void Start(const absl::StatusOr<std::string>& tenant, HttpRequest request) {
    self_ = shared_from_this();
    call_->WhenGone([weak = std::weak_ptr(exchange_)] {
      if (const auto exchange = weak.lock()) {
        exchange->Cancel(absl::CancelledError("the client has gone"));
      }
    });
    exchange_->Start(tenant, [this, request = std::move(request)] {
      absl::StatusOr<Order> order = translator_->Read(request.body);
      if (!order.ok()) return order;
      is_stream_ = order->stream;
      GenerateRequest& asked = order->request;
      if (!asked.sampling.seed) asked.sampling.seed = request.seed;
      if (!asked.template_time) asked.template_time = request.template_time;
      return order;
    });
  }

  absl::Status Begin(const Generator& generator, std::span<const TokenIds> prompts) override {
    return translator_->Begin(generator, prompts);
  }

  void Write(const Chunk& chunk) override {
    if (!is_stream_) {
      whole_.body = translator_->Whole(chunk);
      return exchange_->Written();
    }
    if (!std::exchange(is_open_, true)) {
      // The second keeps nginx from holding events back.
      call_->Open({.content_type = "text/event-stream",
                   .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
    }
    call_->Write(translator_->Events(chunk), [exchange = exchange_] { exchange->Written(); });
  }

  void Abort(const absl::Status& /*reason*/) override { call_->Abort(); }

  void Finish(const absl::Status& status) override {
    // A drain waits for the Exchange, so it stays until the last byte has left.
    const HttpCall::Sent sent = [self = std::move(self_)] {};
    if (is_open_) return call_->End(translator_->LastEvents(status), sent);
    call_->Reply(status.ok() ? std::move(whole_) : translator_->Refusal(status), sent);
  }

 private:
  const std::unique_ptr<Translator> translator_;
  const std::shared_ptr<HttpCall> call_;
  const std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<GenerationCall> self_;  // Until Finish.
  bool is_stream_ = false;
  bool is_open_ = false;
  HttpReply whole_;
};

absl::Status PostQuery(Service& service, const Query& query, RoutedCall& routed) {
  WEFT_ASSIGN_OR_RETURN(const auto admission, service.Admit());
  WEFT_RETURN_IF_ERROR(routed.tenant.status());
  const size_t bytes = routed.request.body.size();
  return (service.*query.threads)().Post(
      bytes, [query, admission, call = routed.call, body = std::move(routed.request.body)] {
        const absl::StatusOr<Json> answer = query.answer(admission->generator(), body);
        // A drain waits for the admission, so it stays until the last byte has left.
        call->Reply(answer.ok() ? HttpReply{.body = answer->text()} : query.refuse(answer.status()),
                    [admission] {});
      });
}

}  // namespace

std::string NamedEvent(std::string_view type, const Json& data) {
  return absl::StrCat("event: ", std::string(type), "\ndata: ", data.text(), "\n\n");
}

void StartGeneration(Service& service, std::string_view protocol, std::string_view route,
                     std::unique_ptr<Translator> translator, RoutedCall routed) {
  HttpRequest& request = routed.request;
  RequestHeader header = {protocol, route, request.id, request.traceparent, request.body.size()};
  std::make_shared<GenerationCall>(service, std::move(header), std::move(translator),
                                   std::move(routed.call))
      ->Start(routed.tenant, std::move(request));
}

void StartQuery(Service& service, const Query& query, RoutedCall routed) {
  const absl::Status status = PostQuery(service, query, routed);
  if (!status.ok()) routed.call->Reply(query.refuse(status));
}

absl::StatusOr<TokenIds> TokensOf(const Generator& generator, const Order& order) {
  const GenerateRequest& request = order.request;
  WEFT_RETURN_IF_ERROR(generator.CheckModelName(request.model));
  absl::StatusOr<TokenIds> ids = generator.Tokenize(request.inputs.front(), request.template_time);
  if (!ids.ok()) return order.paths.Rename(ids.status());
  return ids;
}

}  // namespace weft
