// Each run of a reply's events of one kind is an item of the response's `output`.
#include "server/openai/responses.h"

#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/openai/errors.h"
#include "server/openai/logprobs.h"
#include "server/openai/response_item.h"
#include "server/openai/responses_request.h"

namespace weft::openai {
namespace {

using Kind = ReplyEvent::Kind;

Json ResponseUsage(const Usage& usage) {
  return Json::Object()
      .Add("input_tokens", usage.prompt_tokens)
      .Add("input_tokens_details",
           Json::Object().Add("cached_tokens", usage.cached_tokens).Add("cache_write_tokens", 0))
      .Add("output_tokens", usage.completion_tokens)
      .Add("output_tokens_details", Json::Object().Add("reasoning_tokens", usage.reasoning_tokens))
      .Add("total_tokens", usage.prompt_tokens + usage.completion_tokens);
}

class Response final : public Translator {
 public:
  explicit Response(std::string id) : id_(std::move(id)) {}

  absl::StatusOr<Order> Read(const std::string& body) override {
    WEFT_ASSIGN_OR_RETURN(ResponsesRequest request, ParseResponsesRequest(body));
    echo_ = std::move(request.echo);
    tools_ = std::move(request.tools);
    return std::move(request.order);
  }

  std::string Whole(const Chunk& chunk) override {
    provenance_ = *chunk.provenance;
    Take(chunk);
    return Snapshot(outcome()).text();
  }

  std::string Events(const Chunk& chunk) override {
    if (chunk.provenance) {
      provenance_ = *chunk.provenance;
      for (const char* name : {"created", "in_progress"})
        EmitSnapshot(name, Snapshot("in_progress"));
    }
    Take(chunk);
    return std::exchange(events_, {});
  }

  std::string LastEvents(const absl::Status& status) override {
    if (status.ok()) {
      EmitSnapshot(outcome(), Snapshot(outcome()));
    } else {
      const Json error =
          Json::Object().Add("code", "server_error").Add("message", std::string(status.message()));
      EmitSnapshot("failed", Snapshot("failed", error));
    }
    return std::exchange(events_, {});
  }

  HttpReply Refusal(const absl::Status& status) const override {
    return ErrorReply(status, Endpoint::kResponses);
  }

 private:
  const char* outcome() const { return is_cut_ ? "incomplete" : "completed"; }

  Json Snapshot(const char* status, const Json& error = Json()) const {
    return Json(echo_)
        .Add("id", "resp_" + id_)
        .Add("object", "response")
        .Add("created_at", created_)
        .Add("model", provenance_.model)
        .Add("status", status)
        .Add("error", error)
        .Add("incomplete_details",
             is_cut_ ? Json::Object().Add("reason", "max_output_tokens") : Json())
        .Add("store", false)
        .Add("output", output_)
        .Add("usage", usage_)
        .Add("system_fingerprint", provenance_.fingerprint)
        .Add("seed", provenance_.seed)
        .Add("template_time", provenance_.template_time);
  }

  void Take(const Chunk& chunk) {
    for (const ChoiceDelta& delta : chunk.choices) {
      logprobs_.insert(logprobs_.end(), delta.logprobs.begin(), delta.logprobs.end());
      for (const ReplyEvent& event : delta.events) Take(event);
      if (delta.finish_reason == FinishReason::kNotFinished) continue;
      is_cut_ = delta.finish_reason == FinishReason::kLength;
      CloseItem(outcome());
    }
    if (chunk.usage) usage_ = ResponseUsage(*chunk.usage);
  }

  void Take(const ReplyEvent& event) {
    if (event.kind == Kind::kCall) return OpenItem(event);
    if (event.kind != Kind::kArguments && (!item_ || item_->kind != event.kind)) OpenItem(event);
    const std::string text =
        item_->tool.is_custom ? item_->custom_input.Read(event.text) : event.text;
    item_->text += text;
    if (!text.empty()) EmitDelta(text);
  }

  void EmitDelta(const std::string& text) {
    Json fields = AboutPart().Add("delta", text);
    if (item_->kind == Kind::kText) {
      const size_t sent = std::exchange(sent_logprobs_, logprobs_.size());
      fields.Add("logprobs", TokenLogprobs(std::span(logprobs_).subspan(sent)));
    }
    Emit(item_->text_type() + ".delta", std::move(fields));
  }

  void OpenItem(const ReplyEvent& event) {
    CloseItem("completed");
    const char* prefix = event.kind == Kind::kCall   ? "fc"
                         : event.kind == Kind::kText ? "msg"
                                                     : "rs";
    item_ = {.kind = event.kind, .id = absl::StrCat(prefix, "_", id_, "_", index_)};
    if (item_->is_call()) {
      item_->tool = tools_[event.text];
      item_->call_id = "call_" + event.call_id;
    }
    Emit("output_item.added", AboutItem().Add("item", item_->ToJson("in_progress")));
    if (!item_->is_call()) Emit("content_part.added", AboutPart().Add("part", item_->Part()));
  }

  void CloseItem(const char* status) {
    if (!item_) return;
    const std::string done = item_->text_type() + ".done";
    if (item_->tool.is_custom) {
      Emit(done, AboutPart().Add("input", item_->text));
    } else if (item_->is_call()) {
      Emit(done, AboutPart().Add("name", item_->tool.name).Add("arguments", item_->text));
    } else {
      Json fields = AboutPart().Add("text", item_->text);
      if (item_->kind == Kind::kText) {
        item_->logprobs = TokenLogprobs(std::exchange(logprobs_, {}));
        sent_logprobs_ = 0;
        fields.Add("logprobs", item_->logprobs);
      }
      Emit(done, std::move(fields));
      Emit("content_part.done", AboutPart().Add("part", item_->Part()));
    }
    const Json item = item_->ToJson(status);
    Emit("output_item.done", AboutItem().Add("item", item));
    output_.Add(item);
    item_.reset();
    ++index_;
  }

  // The fields with which an event says what it is about.
  Json AboutItem() const { return Json::Object().Add("output_index", index_); }
  Json AboutPart() const {
    Json about = AboutItem().Add("item_id", item_->id);
    return item_->is_call() ? about : about.Add("content_index", 0);
  }

  void Emit(const std::string& name, Json fields) {
    const std::string type = "response." + name;
    events_ += NamedEvent(type, fields.Add("type", type).Add("sequence_number", sequence_++));
  }

  void EmitSnapshot(const char* name, const Json& response) {
    Emit(name, Json::Object().Add("response", response));
  }

  const std::string id_;
  const std::time_t created_ = std::time(nullptr);
  Json echo_;
  ClientTools tools_;
  Provenance provenance_;

  Json output_ = Json::List();        // The items that are done.
  int index_ = 0;                     // Their number.
  std::optional<ResponseItem> item_;  // The one under way.
  std::vector<Logprob> logprobs_;     // Of the tokens that are in no item yet.
  size_t sent_logprobs_ = 0;          // How many of those a delta has had.
  bool is_cut_ = false;
  Json usage_;

  std::string events_;  // Not yet sent. A whole reply never sends them.
  int sequence_ = 0;
};

}  // namespace

void StartResponse(Service& service, RoutedCall routed) {
  auto response = std::make_unique<Response>(routed.request.id);
  StartGeneration(service, "openai", "/v1/responses", std::move(response), std::move(routed));
}

}  // namespace weft::openai
